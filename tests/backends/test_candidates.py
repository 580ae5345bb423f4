from dataclasses import replace

from backbench.backends.candidates import Candidate
from backbench.scenario.cases import Recipe
from small_models import mlp


def test_a_file_that_runs_as_it_is_stored_never_gets_the_name_of_a_recipe(plan):
    (case,) = plan(f'model = "{mlp()}"', precisions=["fp32"]).cases
    stored = replace(case, precision="int8-weights", is_as_stored=True)
    assert Candidate(target=case.target, precision="fp32").case(stored).id == stored.id
    recipe = Recipe({"float_products": True})
    other = Candidate(target=case.target, precision="int8-weights", name="other", recipe=recipe)
    assert not other.case(stored).is_as_stored
