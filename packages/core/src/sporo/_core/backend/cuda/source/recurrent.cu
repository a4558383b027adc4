// One step of a recurrent layer, between its products. One thread takes one item of the state, which is kept in W.
// GATES is 4 for an LSTM, 3 for a GRU and else 1. `primitives/recurrent.py` has the same formulas.
struct Step {
  int64 batch, size, time, is_first;
  const int64* lengths;
  const W* product;  // of the hidden weight
};

// Where a thread's items are: in a state, in a step's gates, and in the sequences of both.
struct Places {
  int64 state, column, gate, in_time, gate_in_time;
  bool is_real;

  __device__ explicit Places(const Step& step)
      : state(thread_number()),
        column(state % step.size),
        gate(state / step.size * GATES * step.size + column),
        in_time(step.time * step.batch * step.size + state),
        gate_in_time(step.time * step.batch * step.size * GATES + gate),
        is_real(step.time < step.lengths[state / step.size]) {}
};

#define EACH_GATE _Pragma("unroll") for (int each = 0; each < GATES; ++each)

// `gates` holds the input's product beforehand. The last h is also what the next product reads.
extern "C" __global__ void go_ahead(Step step, const T* input_bias, const T* hidden_bias, const T* first_h,
                                   const T* first_c, W* wide_h, W* wide_c, T* output, T* last_h, T* last_c, W* previous,
                                   W* gates, W* kept) {
  if (thread_number() >= step.batch * step.size) return;
  const Places at(step);
  W from_input[GATES], from_hidden[GATES], gate[4];
  EACH_GATE {
    from_input[each] = gates[at.gate_in_time + each * step.size] + W(input_bias[at.column + each * step.size]);
    from_hidden[each] = step.product[at.gate + each * step.size] + W(hidden_bias[at.column + each * step.size]);
    gate[each] = from_input[each] + from_hidden[each];
  }
  const W h = step.is_first ? W(first_h[at.state]) : wide_h[at.state];
#if GATES == 4
  EACH_GATE gate[each] = each == 2 ? tanh(gate[each]) : op_sigmoid(gate[each]);
  const W c = step.is_first ? W(first_c[at.state]) : wide_c[at.state];
  const W new_c = gate[1] * c + gate[0] * gate[2], new_h = gate[3] * tanh(new_c);
  kept[at.in_time] = c;
  last_c[at.state] = T(wide_c[at.state] = at.is_real ? new_c : c);
#elif GATES == 3
  gate[0] = op_sigmoid(gate[0]), gate[1] = op_sigmoid(gate[1]);
  gate[2] = tanh(from_input[2] + gate[0] * from_hidden[2]);
  const W new_h = gate[2] + gate[1] * (h - gate[2]);
  kept[at.in_time] = from_hidden[2];
#else
  const W new_h = gate[0] = IS_RELU ? op_relu(gate[0]) : tanh(gate[0]);
#endif
  EACH_GATE gates[at.gate_in_time + each * step.size] = gate[each];
  previous[at.in_time] = h;
  output[at.in_time] = T(at.is_real ? new_h : 0);
  last_h[at.state] = T(wide_h[at.state] = at.is_real ? new_h : h);
}

// The steps go the other way, and `fed` is what the next product reads. A negative time only adds the last product.
extern "C" __global__ void go_back(Step step, const W* previous, const W* gates, const W* kept, const T* of_output,
                                   const T* of_last_h, const T* of_last_c, T* fed, W* of_input, W* of_hidden, W* of_h,
                                   W* of_c) {
  if (thread_number() >= step.batch * step.size) return;
  const Places at(step);
  const W carried = step.is_first ? W(of_last_h[at.state]) : of_h[at.state] + step.product[at.state];
  if (step.time < 0) {
    of_h[at.state] = carried;
    return;
  }
  const W grad = carried + W(of_output[at.in_time]);
  W gate[GATES], of_sum[GATES], bypass = 0;
  EACH_GATE gate[each] = gates[at.gate_in_time + each * step.size];
#if GATES == 4
  const W c = kept[at.in_time], squashed = tanh(gate[1] * c + gate[0] * gate[2]);
  const W later = step.is_first ? W(of_last_c[at.state]) : of_c[at.state];
  const W of_new_c = later + grad * gate[3] * (1 - squashed * squashed);
  of_sum[0] = of_new_c * gate[2] * gate[0] * (1 - gate[0]);
  of_sum[1] = of_new_c * c * gate[1] * (1 - gate[1]);
  of_sum[2] = of_new_c * gate[0] * (1 - gate[2] * gate[2]);
  of_sum[3] = grad * squashed * gate[3] * (1 - gate[3]);
  of_c[at.state] = at.is_real ? of_new_c * gate[1] : later;
#elif GATES == 3
  of_sum[2] = grad * (1 - gate[1]) * (1 - gate[2] * gate[2]);
  of_sum[0] = of_sum[2] * kept[at.in_time] * gate[0] * (1 - gate[0]);
  of_sum[1] = grad * (previous[at.in_time] - gate[2]) * gate[1] * (1 - gate[1]);
  bypass = grad * gate[1];
#else
  of_sum[0] = IS_RELU ? op_relu_grad(grad, gate[0]) : grad * (1 - gate[0] * gate[0]);
#endif
  of_h[at.state] = at.is_real ? bypass : carried;
  EACH_GATE {
    const W of_product = !at.is_real ? 0 : GATES == 3 && each == 2 ? of_sum[each] * gate[0] : of_sum[each];
    of_input[at.gate_in_time + each * step.size] = at.is_real ? of_sum[each] : 0;
    if (GATES == 3) of_hidden[at.gate_in_time + each * step.size] = of_product;
    fed[at.gate + each * step.size] = T(of_product);
  }
}
