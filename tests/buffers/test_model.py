"""The ring and its priorities against a model made of plain lists."""

import io
import random
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from refrl.buffers import Buffer, LapBuffer, PrioritizedBuffer, ReplayBuffer, sum_tree
from refrl.buffers.experience import load_experience, save_experience

GAMMA = 0.5
KINDS = {
    "replay": lambda *a, **k: ReplayBuffer(*a, **k),
    "per": lambda *a, **k: PrioritizedBuffer(*a, alpha=0.5, beta=0.7, **k),
    "rank": lambda *a, **k: PrioritizedBuffer(
        *a, alpha=0.5, beta=0.7, rank_based=True, sort_every=1, **k
    ),
    "lap": lambda *a, **k: LapBuffer(*a, alpha=0.5, min_priority=2, max_priority=50, **k),
}


@dataclass(eq=False)
class Step:
    """Its observation's newest frame is its `id`, as are its action and its reward."""

    id: int
    episode: list[int]  # The frames up to and including its own.
    terminated: bool
    truncated: bool  # As given to the buffer.
    ended: bool  # As the buffer should have worked out by now.
    priority: float | None = None

    def stack(self, history, ahead=0):
        frames = [0] * history + self.episode + [self.id + 1] * ahead
        return frames[-history:] if history > 1 else frames[-1]


class Column:
    """One env and all that it ever wrote. None is the row of an episode's last observation."""

    def __init__(self, env, rng, longest):
        self.rng, self.longest = rng, longest
        self.id = 10_000 * env
        self.rows = []
        self.episode, self.left = [], 0

    def step(self):
        if self.left == 0:
            self.end_episode()
            self.id += 5
            self.episode, self.left = [], self.rng.randint(1, self.longest)
        else:
            self.rows.pop()
        self.id += 1
        self.left -= 1
        self.episode = [*self.episode, self.id]
        # With neither flag, the next episode starts unannounced.
        flags = [self.left == 0 and self.rng.random() < 0.5 for _ in range(2)]
        self.rows += [Step(self.id, self.episode, *flags, ended=any(flags)), None]
        return self.rows[-2]

    def end_episode(self):
        self.left = 0
        if self.rows:
            self.rows[-2].ended = True

    def held(self, ring, history):
        """The positions of the steps that lie in the newest `ring` rows with their history."""
        return [
            at
            for at, step in enumerate(self.rows)
            if step and at - min(history, len(step.episode)) + 1 >= len(self.rows) - ring
        ]

    def window(self, at, length, whole):
        steps = []
        for step in self.rows[at : at + length]:
            if step is None:
                return None
            steps.append(step)
            if step.ended:
                break
        return None if whole and len(steps) < length else steps


class Pair:
    """A buffer and its model, fed alike. With `sequences`, the `length` is a horizon."""

    def __init__(self, kind, envs, spare, length, history, longest, nested, seed, sequences):
        self.length, self.history, self.nested, self.sequences = length, history, nested, sequences
        self.arguments = {"horizon" if sequences else "n_step": length, "history": history}
        rows = length + 2 + spare
        self.ring = rows + history
        self.rng = random.Random(seed)
        self.columns = [Column(env, self.rng, longest) for env in range(envs)]
        self.buffer = KINDS[kind](rows * envs, num_envs=envs, **self.arguments)

    def observation(self, values):
        x = torch.tensor(values)
        if not self.nested:
            return x.float()
        return {"blank": torch.zeros(*x.shape, 2, dtype=torch.uint8), "deep": {"id": x}}

    def frames(self, obs):
        return (obs["deep"]["id"] if self.nested else obs).tolist()

    def write(self, length, envs=None):
        chosen = self.columns if envs is None else [self.columns[env] for env in envs]
        steps = [[column.step() for column in chosen] for _ in range(length)]

        def grid(value):
            values = [[value(step) for step in row] for row in steps]
            return values[0] if length == 1 and envs is None else values

        block = {
            "obs": self.observation(grid(lambda s: s.stack(self.history))),
            "next_obs": self.observation(grid(lambda s: s.stack(self.history, ahead=1))),
            "action": grid(lambda s: s.id),
            "reward": grid(lambda s: s.id),
            "terminated": grid(lambda s: s.terminated),
            "truncated": grid(lambda s: s.truncated),
            "extra": grid(lambda s: -s.id),
        }
        if length == 1 and envs is None:
            self.buffer.add(block)
        else:
            self.buffer.extend(block, envs)

    def held(self):
        """Columns are aligned at their newest steps."""
        aged = [
            (-age, env, column.rows[at])
            for env, column in enumerate(self.columns)
            for age, at in enumerate(reversed(column.held(self.ring, self.history)))
        ]
        return [step for *_, step in sorted(aged)]

    def windows(self):
        return {
            window[0].id: window
            for column in self.columns
            for at in column.held(self.ring, self.history)
            if (window := column.window(at, self.length, self.sequences))
        }

    def act(self, longest_block):
        envs, choice = len(self.columns), self.rng.random()
        if choice < 0.5:
            self.write(1)
        elif choice < 0.7:
            self.write(self.rng.randint(1, longest_block))
        elif choice < 0.9:
            some = self.rng.sample(range(envs), self.rng.randint(1, envs))
            self.write(self.rng.randint(1, longest_block), some)
        elif choice < 0.95:
            self.buffer.end_episodes()
            for column in self.columns:
                column.end_episode()
        else:
            file = io.BytesIO()
            torch.save(self.buffer.state_dict(), file)
            file.seek(0)
            self.buffer = Buffer.from_state_dict(torch.load(file, weights_only=True))

    def check_contents(self):
        held = self.held()
        assert len(self.buffer) == len(held)
        # An episode's end outlasts its history.
        newest = [step for column in self.columns for step in column.rows[-self.ring :] if step]
        assert self.buffer.episodes == sum(step.ended for step in newest)
        if not held:
            return
        fields = self.buffer.read()
        assert fields["action"].tolist() == [s.id for s in held]
        assert self.frames(fields["obs"]) == [s.stack(self.history) for s in held]
        assert self.frames(fields["next_obs"]) == [s.stack(self.history, 1) for s in held]
        assert fields["terminated"].tolist() == [s.terminated for s in held]
        truncated = [s.truncated or (s.ended and not s.terminated) for s in held]
        assert fields["truncated"].tolist() == truncated

    def check_windows(self):
        windows = self.windows()
        assert self.buffer.ready == bool(windows)
        assert self.masses().keys() == windows.keys()
        if not windows:
            return
        if self.sequences:
            return self.check_sequences(self.buffer.sample_windows(20), windows)
        every = self.buffer.sample(len(windows), gamma=GAMMA, replace=False)
        assert sorted(every.action.tolist()) == sorted(windows)
        for batch in every, self.buffer.sample(7, gamma=GAMMA):
            drawn = [windows[id] for id in batch.action.tolist()]
            assert self.frames(batch.obs) == [w[0].stack(self.history) for w in drawn]
            assert self.frames(batch.next_obs) == [w[-1].stack(self.history, 1) for w in drawn]
            returns = [sum(GAMMA**k * step.id for k, step in enumerate(w)) for w in drawn]
            assert batch.reward.tolist() == returns
            discounts = [0 if w[-1].terminated else GAMMA ** len(w) for w in drawn]
            assert batch.discount.tolist() == discounts
            assert batch.fields["extra"].tolist() == [-w[0].id for w in drawn]

    def check_sequences(self, batch, windows):
        drawn = [windows[id] for id in batch.action[0].tolist()]
        by_time = list(zip(*drawn, strict=True))
        stacks = [[step.stack(self.history) for step in steps] for steps in by_time]
        assert self.frames(batch.obs) == [*stacks, [s.stack(self.history, 1) for s in by_time[-1]]]
        ids = [[step.id for step in steps] for steps in by_time]
        assert batch.action.tolist() == batch.reward.tolist() == ids
        assert batch.terminated.tolist() == [[s.terminated for s in steps] for steps in by_time]
        assert batch.fields["extra"].tolist() == [-id for id in ids[0]]

    def masses(self):
        index = self.buffer.tree.leaves.nonzero()[:, 0]
        ids = self.buffer.storage["action"][index].tolist() if len(index) else []
        return dict(zip(ids, self.buffer.tree.leaves[index].tolist(), strict=True))


@pytest.fixture(autouse=True, scope="module")
def _deep_trees():
    """So that these small rings have several levels of sums."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sum_tree, "FANOUT", 2)
        patch.setattr(sum_tree, "TOP_SIZE", 4)
        yield


SHAPES = st.fixed_dictionaries(
    {
        "envs": st.integers(1, 4),
        "spare": st.integers(0, 14),
        "length": st.integers(1, 4),
        "history": st.integers(1, 4),
        "longest": st.sampled_from([1, 3, 8, 40]),
        "nested": st.booleans(),
        "seed": st.integers(0, 2**16),
    }
)


def with_and_without_sequences(*kinds):
    """Of the cases with sequences, only the first is quick."""
    cases = [*[(kind, False) for kind in kinds], (kinds[0], True)]
    cases += [pytest.param(kind, True, marks=pytest.mark.slow) for kind in kinds[1:]]
    return pytest.mark.parametrize(("kind", "sequences"), cases)


@with_and_without_sequences(*KINDS)
@settings(max_examples=25)
@given(shape=SHAPES)
def test_the_ring_holds_and_samples_what_the_model_does(kind, sequences, shape):
    pair = Pair(kind, **shape, sequences=sequences)
    for _ in range(20):
        pair.act(longest_block=pair.rng.choice([3, 2 * pair.ring]))
        pair.check_contents()
        pair.check_windows()


@with_and_without_sequences("per", "rank", "lap")
@settings(max_examples=25)
@given(shape=SHAPES)
def test_priorities_follow_the_model(kind, sequences, shape):
    pair = Pair(kind, **shape, sequences=sequences)
    floor, ceiling, beta = (2, 50, 0) if kind == "lap" else (1e-6, float("inf"), 0.7)
    for _ in range(25):
        # A longer block is written in pieces, each of which hands on its own largest priority.
        pair.act(longest_block=1 + shape["spare"] // 2)
        steps = {id: window[0] for id, window in pair.windows().items()}
        if not steps:
            continue
        known = [step.priority for step in steps.values() if step.priority]
        for step in steps.values():
            new = float("inf") if kind == "rank" else max(known, default=max(1, floor))
            step.priority = step.priority or new

        batch = pair.buffer.sample_windows(5) if sequences else pair.buffer.sample(5, gamma=GAMMA)
        ids, before = (batch.action[0] if sequences else batch.action).tolist(), pair.masses()
        weights = [(len(steps) * before[id] / sum(before.values())) ** -beta for id in ids]
        assert batch.weight.tolist() == pytest.approx([w / max(weights) for w in weights], 1e-5)
        errors = [pair.rng.choice([0, -0.25, 1, 3, -7, 20, 900]) for _ in ids]
        pair.buffer.update_priorities(batch.index, torch.tensor(errors))
        for id in ids:
            largest = max(abs(e) for i, e in zip(ids, errors, strict=True) if i == id)
            steps[id].priority = min(max(largest, floor), ceiling)

        expected = {id: step.priority for id, step in steps.items()}
        if kind == "rank":
            others = list(expected.values())
            expected = {id: 1 / (1 + sum(q > p for q in others)) for id, p in expected.items()}
        expected = {id: p**0.5 for id, p in expected.items()}
        assert pair.masses() == pytest.approx(expected, rel=1e-5)
        assert float(pair.buffer.tree.total()) == pytest.approx(sum(expected.values()), rel=1e-5)


@settings(max_examples=40)
@given(shape=SHAPES, envs=st.integers(1, 5), rows=st.sampled_from([6, 11, 100]))
def test_loaded_experience_is_true_to_what_happened(tmp_path_factory, shape, envs, rows):
    pair = Pair("replay", **shape, sequences=False)
    pair.write(2)
    for _ in range(12):
        pair.act(longest_block=5)
    path = tmp_path_factory.mktemp("experience") / "file.pt"
    save_experience(pair.buffer, path)
    loaded = KINDS["per"](rows * envs, num_envs=envs, **pair.arguments)
    load_experience(loaded, path)

    held = {step.id: step for step in pair.held()}
    sequences = KINDS["per"](rows * envs, num_envs=envs, horizon=pair.length, history=pair.history)
    load_experience(sequences, path)
    runs = {id: [held.get(id + k) for k in range(pair.length)] for id in held}
    whole = {id: steps for id, steps in runs.items() if all(steps)}
    if rows == 100 and envs == 1:
        assert sequences.tree.leaves.count_nonzero() == len(whole)
    if sequences.ready:
        pair.check_sequences(sequences.sample_windows(20), whole)

    ids = loaded.read("action")["action"].tolist() if len(loaded) else []
    assert len(set(ids)) == len(ids)
    assert set(ids) <= held.keys()
    if rows == 100:  # All fit, but for those whose history lies in a neighbouring column.
        assert len(ids) >= len(held) - (envs - 1) * (pair.history - 1)
    if not ids:
        return
    batch = loaded.sample(len(ids), gamma=GAMMA, replace=False)
    assert sorted(batch.action.tolist()) == sorted(ids)
    for at, id in enumerate(batch.action.tolist()):
        window = [held[id]]
        while window[-1].stack(pair.history, 1) != pair.frames(batch.next_obs)[at]:
            window.append(held[window[-1].id + 1])
        assert len(window) <= pair.length
        assert pair.frames(batch.obs)[at] == held[id].stack(pair.history)
        assert batch.reward[at] == sum(GAMMA**k * step.id for k, step in enumerate(window))
        assert batch.discount[at] == (0 if window[-1].terminated else GAMMA ** len(window))
