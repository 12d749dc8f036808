import pytest

from qnet.experiment.cases import expand_cases
from qnet.experiment.document import Document
from qnet.experiment.plan import build_plan


@pytest.fixture
def plan_config():
    def build_config_plan(keys):
        document = Document(keys)
        return build_plan(document, *expand_cases(document, {}))

    return build_config_plan
