"""Two networks and two optimizers in one compiled step: a GAN on a Gaussian, and one DCGAN step."""

import numpy as np

import mindspore as ms
from mindspore import Tensor, nn, ops

CENTRE, SPREAD = np.array([2.0, -1.0]), 0.5


def prepare(net, prefix, scale, rng):
    net.update_parameters_name(prefix)
    for p in net.trainable_params():
        if not p.name.endswith("gamma"):
            p.set_data(Tensor(rng.normal(0, scale, p.shape) * (p.ndim > 1), ms.float32))
    return net.set_train()


def make_step(generator, critic, lr, fixed_noise=None):
    bce = nn.BCEWithLogitsLoss()
    g_opt = nn.Adam(generator.trainable_params(), lr, beta1=0.5)
    d_opt = nn.Adam(critic.trainable_params(), 4 * lr, beta1=0.5)
    g_opt.update_parameters_name("g_opt.")
    d_opt.update_parameters_name("d_opt.")

    def g_forward(z):
        fake = generator(z)
        score = critic(fake)
        return bce(score, ops.ones_like(score)), fake

    def d_forward(real, fake):
        on_real, on_fake = critic(real), critic(fake)
        return bce(on_real, ops.ones_like(on_real)) + bce(on_fake, ops.zeros_like(on_fake))

    g_grad = ms.value_and_grad(g_forward, None, g_opt.parameters, has_aux=True)
    d_grad = ms.value_and_grad(d_forward, None, d_opt.parameters)

    def step(real):
        z = ops.standard_normal((128, 4)) if fixed_noise is None else fixed_noise
        (g_loss, fake), grads = g_grad(z)
        g_opt(grads)
        d_loss, grads = d_grad(real, ops.stop_gradient(fake))
        d_opt(grads)
        return g_loss, d_loss, z

    return step


def check_gaussian():
    rng = np.random.default_rng(6)
    generator = prepare(nn.SequentialCell(nn.Dense(4, 16), nn.LeakyReLU(), nn.Dense(16, 2)), "g.", 0.3, rng)
    critic = prepare(nn.SequentialCell(nn.Dense(2, 32), nn.LeakyReLU(), nn.Dense(32, 1)), "d.", 0.3, rng)
    step = ms.jit(make_step(generator, critic, 2e-3))
    draws, means, spreads = set(), [], []
    probe = Tensor(rng.normal(size=(1000, 4)), ms.float32)
    for i in range(600):
        _, d_loss, z = step(Tensor(rng.normal(CENTRE, SPREAD, (128, 2)), ms.float32))
        draws.add(z.asnumpy().tobytes())
        if i >= 300 and i % 10 == 0:
            fake = generator(probe).asnumpy()
            means.append(fake.mean(0))
            spreads.append(fake.std(0))
    print("mean", np.mean(means, 0), "spread", np.mean(spreads, 0), "critic loss", d_loss)
    assert len(draws) == 600, "a compiled step must draw new noise on every call"
    np.testing.assert_allclose(np.mean(means, 0), CENTRE, atol=0.3)
    np.testing.assert_allclose(np.mean(spreads, 0), SPREAD, atol=0.35)


def dcgan_losses(compiled):
    rng = np.random.default_rng(7)
    generator = nn.SequentialCell(
        nn.Conv2dTranspose(6, 8, 4, 1, "valid"),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2dTranspose(8, 1, 4, 2, "pad", 1),
        nn.Tanh(),
    )
    critic = nn.SequentialCell(
        nn.Conv2d(1, 8, 4, 2, "pad", 1),
        nn.BatchNorm2d(8),
        nn.LeakyReLU(0.2),
        nn.Conv2d(8, 1, 4, 1, "valid"),
        nn.Flatten(),
    )
    z = Tensor(rng.normal(size=(8, 6, 1, 1)), ms.float32)
    real = Tensor(rng.uniform(-1, 1, (8, 1, 8, 8)), ms.float32)
    step = make_step(prepare(generator, "g.", 0.1, rng), prepare(critic, "d.", 0.1, rng), 1e-3, z)
    step = ms.jit(step) if compiled else step
    return [[float(loss) for loss in step(real)[:2]] for _ in range(4)]


if __name__ == "__main__":
    ms.set_seed(6)
    check_gaussian()
    eager, graph = dcgan_losses(False), dcgan_losses(True)
    print(np.round(eager, 4).tolist())
    np.testing.assert_allclose(graph, eager, atol=1e-3)
    print("ok")
