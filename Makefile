# Every target first sets up what it needs, in .venv and .tools. See docs/testing.md.

export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)
# Tests start many interpreters, and each would compile every library again.
unexport PYTHONDONTWRITEBYTECODE
# macOS's make does not look up commands in the PATH that it exports.
BIN := .venv/bin
CARGO := scripts/with-rust cargo
KERNEL := --manifest-path kernel/Cargo.toml
KERNEL_SOURCES := kernel/Cargo.toml kernel/Cargo.lock $(shell find kernel/src -name '*.rs')

.PHONY: help setup java helm demo ui test test-quick test-kernel check bench wheel test-wheel test-lowest lock

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "make %-11s %s\n", $$1, $$2}'

setup: .venv/.installed ## Install the pinned dependencies and ringsync into .venv

demo: java ## Sync a throwaway cluster into DuckDB (ARGS=--iceberg: Iceberg), and compare with SELECT *
	$(BIN)/python -m examples.demo $(ARGS)

ui: java ## The same, left running under the Dagster UI
	$(BIN)/python -m examples.demo --ui $(ARGS)

test: java helm test-kernel ## All tests, those on real Cassandra included
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

test-quick: setup helm test-kernel ## The tests that need no Java
	$(BIN)/pytest -n 2 -m "not cassandra and not spark" $(ARGS)

# Without the binding, since libpython may be static or outside the loader's path.
test-kernel: setup ## The kernel's unit tests, in Rust
	$(CARGO) test $(KERNEL) --locked --no-default-features

check: setup ## Lint, format, types and import rules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CARGO) fmt $(KERNEL) --check
	$(CARGO) clippy $(KERNEL) --locked --all-targets -- -D warnings

bench: java ## The benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

wheel: .venv/.dependencies ## Build a wheel into dist/
	rm -f dist/ringsync-*.whl
	scripts/with-rust $(BIN)/maturin build --release --locked --out dist

test-wheel: wheel java ## Try that wheel outside the checkout: alone, and in the example project
	scripts/try-package dist/ringsync-*.whl
	$(BIN)/pytest tests/package $(ARGS)

test-lowest: wheel java ## The quick tests and some syncs, on the lowest versions that are accepted
	scripts/try-lowest dist/ringsync-*.whl

lock: ## Pin the dependencies, after a change to them
	scripts/lock

# Without it, the chart's tests are skipped, or in CI fail.
helm:
	-@deploy/install-helm

java: setup
	@$(BIN)/python -m bulk_io.testing.java

.venv/.dependencies: requirements.lock
	scripts/make-venv
	@touch $@

.venv/.installed: .venv/.dependencies pyproject.toml $(KERNEL_SOURCES)
	@echo "Building the kernel. The first build takes a few minutes."
	scripts/with-rust scripts/uv pip install --quiet --python .venv --no-deps --no-build-isolation \
		--reinstall-package ringsync --editable .
	@touch $@
