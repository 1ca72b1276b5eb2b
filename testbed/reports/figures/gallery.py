"""Which figures answer a study's question, and which others it has."""

from collections.abc import Iterator

from testbed.reports.figures import curves, effects, heat_maps, policies, verdicts
from testbed.reports.figures.charts import Chart
from testbed.reports.findings.question import Comparison, Question
from testbed.reports.study import Study


def charts_of(study: Study, question: Question) -> Iterator[tuple[Chart, bool]]:
    """Each with whether it answers the question. Those that do come first."""
    opening = list(_opening(study, question))
    yield from ((chart, True) for chart in opening)
    yield from ((chart, not opening) for chart in curves.over_time(study))
    for chart in _others(study, question):
        yield chart, False


def _opening(study: Study, question: Question) -> Iterator[Chart]:
    if question.comparison:
        yield from effects.against(question)
    elif question.topic == "defences":
        yield from heat_maps.worst_cases(study)
    elif question.topic == "verdict":
        yield from verdicts.against_verdict(study)
    elif question.topic == "time":
        yield from curves.side_by_side(study)


def _others(study: Study, question: Question) -> Iterator[Chart]:
    runs = study.subjects
    for key in study.varied(runs, [question.comparison.key] if question.comparison else []):
        if runs[key].dtype.kind in "if" and runs.groupby(["env", "victim"])[key].nunique().max() > 1:
            comparison = Comparison.of(study, key).where_set()
            yield from effects.against(Question("contrast", comparison))
    yield from curves.clean_regret(study)
    yield from verdicts.against_margin(study)
    yield from policies.maps(study)
