# Needs only Python 3.11+, make and a C++ compiler. Everything else goes into .venv, .nox and build.
PYTHON ?= python3
TOOLS := build/tools
NOX := $(TOOLS)/bin/nox
PACKAGE_FILES := $(shell find packages -type f -not -path '*/tests/*' -not -path '*/__pycache__/*' -not -path '*/.*')

.PHONY: demo test full bench dev docs clean

demo: .venv/installed
	.venv/bin/python examples/lenet.py

test: $(NOX)
	$(NOX)

full bench dev docs: $(NOX)
	$(NOX) --session $@

clean:
	rm -rf .venv .nox build typings

.venv/installed: pyproject.toml $(PACKAGE_FILES)
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --disable-pip-version-check .
	touch $@

$(NOX):
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/python -m pip install --quiet --disable-pip-version-check 'nox[uv]>=2025.5'
