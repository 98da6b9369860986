VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint install install-runtime
.NOTPARALLEL: # the targets share one virtual environment

demo: install-runtime
	"$(BIN)/fieldlink" demo

test: install
	"$(BIN)/pytest" --numprocesses 2 --dist loadfile

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

install:
	@sh scripts/install.sh dev "$(VENV)"

install-runtime:
	@sh scripts/install.sh runtime "$(VENV)"
