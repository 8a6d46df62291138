PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Or each process of each stage would compile every test and every plugin of pytest's again.
unexport PYTHONDONTWRITEBYTECODE
SOURCES = find sdk state producers consumers ops -type f ! -name '*.pyc' | sort

.PHONY: setup demo test test-slow test-cluster test-stack test-harnesses test-providers test-recordings test-releases test-lowest test-newest test-servers chaos chaos-sharpness screenshot lint format bench test-real-model constraints constraints-lowest clean

# A strict editable install is a tree of links, so it is made again when a file is added or removed.
setup: $(VENV)/installed
	@scripts/ensure-redis
	@$(SOURCES) | cmp -s - $(VENV)/linked && test -d build || { \
	  $(BIN)/pip install -q --no-deps --no-build-isolation --config-settings editable_mode=strict -e . && \
	  $(SOURCES) > $(VENV)/linked; }

$(VENV)/installed: pyproject.toml constraints.txt
	@scripts/ensure-venv $(PYTHON) $(VENV)
	$(BIN)/pip install -q -c constraints.txt --upgrade pip setuptools
	$(BIN)/pip install -q -c constraints.txt --no-build-isolation --config-settings editable_mode=strict -e '.[dev]'
	@$(SOURCES) > $(VENV)/linked
	@touch $@

demo: setup
	$(BIN)/perdure demo

test: setup
	@scripts/ensure-programs bwrap:bubblewrap curl git
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'not slow'

test-slow: setup
	$(BIN)/pytest -q -n 4 --dist worksteal -m slow

# What only a cluster has, and then the ordinary tests on three primaries with replicas. A test that works on one
# server's keys, or on that server itself, is skipped. CLUSTER_TESTS narrows the second part.
test-cluster: setup
	@scripts/ensure-programs bwrap:bubblewrap
	$(BIN)/pytest -q -n 3 --dist worksteal tests/cluster
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'not slow' --cluster $(CLUSTER_TESTS)

$(VENV)/stack-installed: $(VENV)/installed
	$(BIN)/pip install -q -c constraints.txt aiosqlite axe-playwright-python ipykernel playwright pyright pyyaml schemathesis
	@touch $@

CHAT_SOURCE := tests/stack/chat
CHAT_BUILD := .venv-chat
$(CHAT_BUILD)/installed: $(CHAT_SOURCE)/package.json
	@scripts/ensure-programs npm
	mkdir -p $(CHAT_BUILD) && cp $< $(CHAT_BUILD)/
	cd $(CHAT_BUILD) && npm install --no-audit --no-fund --no-package-lock --loglevel error
	@touch $@

# Compiling it checks its types.
$(CHAT_BUILD)/front_ends.js: $(CHAT_SOURCE)/front_ends.ts $(CHAT_SOURCE)/tsconfig.json $(CHAT_BUILD)/installed
	cp $(CHAT_SOURCE)/front_ends.ts $(CHAT_SOURCE)/tsconfig.json $(CHAT_BUILD)/
	cd $(CHAT_BUILD) && node_modules/.bin/tsc --noEmitOnError

test-stack: setup $(VENV)/stack-installed $(CHAT_BUILD)/front_ends.js
	@scripts/ensure-programs chromium prometheus docker-compose ip:iproute2 wget pg_createcluster:postgresql spin gcc
	$(BIN)/pytest -q -n 3 --dist worksteal --timeout 300 tests/stack

PROGRAMS := .venv-programs
$(PROGRAMS)/installed: tests/consumers/harnesses/conformance/package.json
	@scripts/ensure-programs npm
	mkdir -p $(PROGRAMS) && cp $< $(PROGRAMS)/
	cd $(PROGRAMS) && npm install --no-audit --no-fund --no-package-lock --loglevel error
	@touch $@

$(VENV)/harnesses-installed: $(VENV)/installed
	$(BIN)/pip install -q -c constraints.txt asyncssh claude-agent-sdk langchain langchain-openai langgraph \
	  langgraph-checkpoint-conformance openai-agents
	@touch $@

# FX_SOURCE is a source archive of fx. Without it or an earlier build, the tests of Fx are skipped.
test-harnesses: setup $(VENV)/harnesses-installed $(PROGRAMS)/installed
	@scripts/ensure-programs bwrap:bubblewrap git rg:ripgrep sshd:openssh-server
	$(if $(FX_SOURCE),scripts/build-fx $(PYTHON) "$(FX_SOURCE)" .venv-fx)
	$(BIN)/pytest -q -n 4 --dist worksteal -rfEs tests/consumers/harnesses/conformance

MCP_SOURCE := tests/providers/mcp_servers
MCP_BUILD := .venv-mcp
$(MCP_BUILD)/installed: $(MCP_SOURCE)/package.json
	@scripts/ensure-programs npm
	mkdir -p $(MCP_BUILD) && cp $< $(MCP_BUILD)/
	cd $(MCP_BUILD) && npm install --no-audit --no-fund --no-package-lock --loglevel error
	@touch $@

# Compiling it checks its types.
$(MCP_BUILD)/server.js: $(MCP_SOURCE)/server.ts $(MCP_SOURCE)/tsconfig.json $(MCP_BUILD)/installed
	cp $(MCP_SOURCE)/server.ts $(MCP_SOURCE)/tsconfig.json $(MCP_BUILD)/
	cd $(MCP_BUILD) && node_modules/.bin/tsc --noEmitOnError

BIOME := cd $(MCP_SOURCE) && $(CURDIR)/$(MCP_BUILD)/node_modules/.bin/biome check --error-on-warnings
CHAT_BIOME := $(CHAT_BUILD)/node_modules/.bin/biome check --error-on-warnings --indent-style=space --line-width=120 \
  $(CHAT_SOURCE) examples/support_desk ops/server/dashboard

test-providers: setup $(MCP_BUILD)/server.js
	$(BIN)/pytest -q -n 3 --dist worksteal tests/providers

# A folder with responses.jsonl.gz. CUTS=10 cuts each stream at its ends and at ten more events, instead of at all.
RECORDINGS ?= ../shared/recordings
test-recordings: setup
	RECORDINGS=$(abspath $(RECORDINGS)) CUTS=$(CUTS) $(BIN)/pytest -q -n $(TEST_PROCESSES) --dist worksteal --timeout 900 \
	  tests/recordings

# They load no other conftest.py, so that they do not depend on private code. The tests of a file share their stores.
test-releases: setup
	$(BIN)/pytest -q -n 3 --dist loadfile --confcutdir tests/releases tests/releases

UV := .venv-uv/bin/uv
$(UV):
	@scripts/ensure-venv $(PYTHON) .venv-uv
	.venv-uv/bin/pip install -q uv==0.13.15

# TESTS=tests runs all that `make test` does.
TESTS ?= $(shell grep -o '^tests/[^ ]*' tests/portability.txt)
TEST_PROCESSES ?= 3
# Usage: $(call test-in,ENVIRONMENT,REQUIREMENTS)
define test-in
@scripts/ensure-programs bwrap:bubblewrap pg_createcluster:postgresql gcc
$(UV) pip install -q --python $1 --compile-bytecode -b constraints.txt \
  --config-settings-package perdure:editable_mode=strict $2
$1/bin/pytest -q -n $(TEST_PROCESSES) --dist worksteal $(TESTS)
endef

test-lowest: setup $(UV)
	@scripts/ensure-venv $(PYTHON) .venv-lowest
	$(call test-in,.venv-lowest,--no-deps -r constraints-lowest.txt -e .)

NEWEST_PYTHON ?= 3.15
NEWEST := .venv-python-$(NEWEST_PYTHON)
$(NEWEST)/bin/python:
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches that Python." >&2; exit 1; }
	micromamba create -q -y -p $(CURDIR)/$(NEWEST) -c conda-forge python=$(NEWEST_PYTHON)

# fakeredis's Lua has no wheel for this Python, and takes minutes to compile otherwise.
test-newest: export CFLAGS = -O0
test-newest: export LUPA_NO_LUAJIT = true
test-newest: setup $(UV) $(NEWEST)/bin/python
	$(call test-in,$(NEWEST),-c constraints.txt -e '.[dev]')

SEED ?= 1
RUNS ?= 10000
FAULTS ?= 500
chaos: setup
	PYTHONPATH=tests $(BIN)/python -m chaos.run --seed $(SEED) --runs $(RUNS) --faults $(FAULTS) --without '$(WITHOUT)' \
	  $(if $(CLUSTER),--cluster) $(if $(KINDS),--kinds $(KINDS))

chaos-sharpness: setup
	PYTHONPATH=tests $(BIN)/python -m chaos.sharpness

# The tests take the first redis-server on PATH.
SERVERS ?= redis-server=8 valkey-server=9
test-servers: setup
	@for server in $(SERVERS); do \
	  program=$${server%=*}; folder=$(CURDIR)/.venv-$$program; \
	  test -x $$folder/bin/$$program || micromamba create -q -y -p $$folder -c conda-forge $$server || exit 1; \
	  mkdir -p $$folder/only && ln -sf $$folder/bin/$$program $$folder/only/redis-server; \
	  $$folder/only/redis-server --version; \
	  for tests in tests "$(addprefix tests/stack/test_,failover.py many_timers.py state_machine.py)"; do \
	    PATH=$$folder/only:$$PATH $(BIN)/pytest -q -n 3 --dist worksteal $$tests || exit 1; \
	  done; \
	done

screenshot: setup $(VENV)/stack-installed
	PYTHONPATH=tests $(BIN)/python benchmarks/screenshot.py docs/dashboard.png

LUA_TOOLS := .venv-lua
$(LUA_TOOLS)/bin/stylua:
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches the Lua checkers." >&2; exit 1; }
	micromamba create -q -y -p $(CURDIR)/$(LUA_TOOLS) -c conda-forge lua-language-server=3.17.1 stylua=2.5.2

lint: setup $(VENV)/harnesses-installed $(LUA_TOOLS)/bin/stylua $(MCP_BUILD)/server.js $(CHAT_BUILD)/front_ends.js
	@scripts/ensure-programs luacheck:lua-check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/declare_lua.py --check
	$(LUA_TOOLS)/bin/stylua --check state/lua
	luacheck --quiet state/lua
	$(LUA_TOOLS)/bin/lua-language-server --check state/lua --configpath $(CURDIR)/.luarc.json --checklevel Warning
	$(BIOME)
	$(CHAT_BIOME)
	$(CHAT_BUILD)/node_modules/.bin/tsc --noEmit --strict --checkJs --target es2023 examples/support_desk/page/*.js
	$(CHAT_BUILD)/node_modules/.bin/tsc --project ops/server/dashboard

format: setup $(LUA_TOOLS)/bin/stylua $(MCP_BUILD)/installed $(CHAT_BUILD)/installed
	$(BIN)/python scripts/declare_lua.py
	$(LUA_TOOLS)/bin/stylua state/lua
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIOME) --write
	$(CHAT_BIOME) --write

bench: setup $(VENV)/stack-installed
	$(BIN)/pip install -q -c constraints.txt py-spy
	-benchmarks/peers/install
	$(BIN)/python benchmarks/run.py $(ONLY)

# The model server needs over a gigabyte of libraries, so it has an environment of its own.
MODEL_VENV ?= .venv-model
$(MODEL_VENV)/bin/transformers:
	@scripts/ensure-venv $(PYTHON) $(MODEL_VENV)
	$(MODEL_VENV)/bin/pip install -q -r tests/stack/real_model/requirements.txt

test-real-model: setup $(MODEL_VENV)/bin/transformers
	MODEL_SERVER=$(abspath $(MODEL_VENV))/bin/transformers $(BIN)/pytest -q -s -m real_model tests/stack/real_model

constraints: setup
	$(BIN)/pip freeze --all --exclude-editable > constraints.txt

# The test tools have no lower bounds, so a second pass adds them, at the versions in constraints.txt where those fit.
# One of them asks for a later rich than perdure does, and is overruled.
BOUNDED_EXTRAS := claude-code codex encryption mcp opencode otel pi postgres pydantic-ai sql virtual
COMPILE := $(UV) pip compile -q pyproject.toml --python-version 3.11 --no-header --no-annotate
constraints-lowest: $(UV)
	$(COMPILE) $(addprefix --extra ,$(BOUNDED_EXTRAS)) --resolution lowest-direct --upgrade -o .venv-uv/lowest.txt
	cp constraints.txt constraints-lowest.txt
	grep '^rich==' .venv-uv/lowest.txt | \
	  $(COMPILE) --extra dev -c .venv-uv/lowest.txt --overrides - -o constraints-lowest.txt

clean:
	rm -rf $(VENV) .venv-* build *.egg-info
