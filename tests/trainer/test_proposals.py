from ledger import Episode, SkillText
from trainer.reflection.proposals import reflect_on, weakest_groups
from trainer.seeds import tasks_for
from trainer.types import Observation, Reflection, Rollout, Trajectory, Transition

SKILL = SkillText(title="a", principle="b", when_to_apply="c")


def group(name, *outcomes):
    """Earlier episodes are longer."""
    return [
        Rollout(
            Episode(f"{name}.{place}", 1, name, "task", "heat", None),
            Trajectory(None, [Transition("act", Observation(""), success=bool(won))]),
            [None] * (9 - place),
            won,
        )
        for place, won in enumerate(outcomes)
    ]


def test_the_weakest_groups_come_first_and_ties_keep_their_order():
    groups = [group("z", 1, 0), group("won", 1, 1), group("y", 0, 0), group("x", 0, 1), group("w", 0, 0)]
    assert [each[0].episode.group for each in weakest_groups(groups, 10)] == ["y", "w", "z", "x"]
    assert len(weakest_groups(groups, 3)) == 3


def test_a_failed_reflection_costs_only_its_candidate():
    class Patchy:
        def reflect(self, failures):
            assert [failure.solved is not None for failure in failures] == [True, False, False]
            return [
                Reflection("one", task_skill=SKILL, step_skill=SKILL),
                Reflection("two", problem="timed out"),
                Reflection("three", step_skill=SKILL, problem="no task skill"),
            ]

    candidates, failures = reflect_on(
        [group("a", 1, 0, 1), group("b", 0, 0), group("c", 0, 0)], Patchy(), "m", 0
    )
    assert [(each.level, each.origin.shown) for each in candidates] == [
        ("task", "one"),
        ("step", "one"),
        ("step", "three"),
    ]
    assert (candidates[0].origin.episodes, candidates[0].family) == (("a.1", "a.2"), "heat")
    assert [each.problem for each in failures] == ["timed out", "no task skill"]


def test_every_task_is_played_once_before_any_is_played_again():
    played = [task for step in range(1, 8) for task in tasks_for(step, range(7), 2, seed=0)]
    assert sorted(played[:7]) == sorted(played[7:]) == list(range(7))
    assert played[:7] != played[7:]
