RUN := scripts/in-env
DEV := G1_WITH_TEST_TOOLS=1 scripts/in-env

.PHONY: demo test test-quick lint bench schema

demo:
	@$(RUN) g1-incident demo $(ARGS)

test:
	@$(DEV) python -m pytest -n 2 --dist loadscope $(ARGS)

# Leaves out what needs ROS or a browser, and what is marked slow.
test-quick:
	@$(DEV) python -m pytest -n 2 --dist loadscope --quick $(ARGS)

lint:
	@$(DEV) ruff check .
	@$(DEV) ruff format --check .
	@$(DEV) mypy
	@$(DEV) lint-imports

schema:
	@$(RUN) python -c "import json; from g1_flight_recorder.bundle import Manifest; print(json.dumps(Manifest.model_json_schema(), indent=1))" > docs/manifest.schema.json

# Each benchmark measures its own baseline. Run them on a quiet machine. The soak alone takes 20 minutes.
BENCHMARKS := recorder authority_cost revocation tap cut analysis parity diagnosis fixes summary wrapper fold startup install soak

bench:
	@for name in $(BENCHMARKS); do echo "== $$name"; $(DEV) python benchmarks/$$name.py || exit; done
