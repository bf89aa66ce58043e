"The pace, tracks and events of a video, without any network."

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageChops, ImageEnhance
from stage import BLUE, GREEN, RED, backdrop, box_at, staged

from ipnet_hoi import InputError
from ipnet_hoi.core.boxes import as_boxes
from ipnet_hoi.tracking.events import UNTRACKED, Cue, EventFinder
from ipnet_hoi.tracking.pace import EVERY, Pace
from ipnet_hoi.tracking.tracks import Tracker

INTERVALS = st.sampled_from([1 / 30, 0.1, EVERY, 1, 5])


@given(st.sampled_from([5, 10, 25, Fraction(30000, 1001), 60]), st.floats(0.2, 3))
def test_analysed_frames_keep_the_pace_without_drift(rate, every):
    times = [Fraction(0)]
    for number in range(1, int(20 * rate)):
        if Pace(every).is_due(number / Fraction(rate), times[-1]):
            times.append(number / Fraction(rate))
    lateness = np.array(times, dtype=float) - every * np.arange(len(times))
    assert lateness.min() > -1e-5 and lateness.max() < 1 / rate + 1e-5
    assert times[-1] > 20 - every - 2 / rate


@pytest.mark.parametrize("options", [{"every": -1}, {"every": np.nan}, {"start": np.inf}, {"start": 2, "end": 2}])
def test_a_pace_that_makes_no_sense_is_refused(options):
    with pytest.raises(InputError):
        Pace(**options)


def cue(score, thing="cup", verb="hold", box=None):
    return Cue(0, verb, thing, f"{verb} {thing}", score, is_reported=score >= 0.4, object_box=box)


def events_in(frames, every=EVERY):
    "`frames` has each track's cues. A track that a frame lacks is hidden."
    finder = EventFinder("clip.mp4")
    events = [event for step, cues in enumerate(frames) for event in finder.update(step * every, cues, alive=[1, 2])]
    return events + finder.update(len(frames) * every, {}, alive=[])


def frames_of(scores):
    return [{} if score is None else {1: [cue(score)] if score else []} for score in scores]


@given(st.lists(st.tuples(st.floats(1.5, 6), st.floats(1.5, 6)), min_size=1, max_size=4), INTERVALS, st.data())
def test_blips_and_gaps_of_one_frame_change_no_event(stretches, every, data):
    scores = []
    expected = []
    for idle, busy in stretches:
        rest = max(round(idle / every), 3)
        length = max(round(busy / every), 5)
        scores += [0] * rest + [data.draw(st.sampled_from([0, 0.99]))] + [0] * rest
        expected += [len(scores) * every, (len(scores) + length) * every]
        gap = data.draw(st.integers(1, length - 2))
        scores += [0 if step == gap else 0.8 for step in range(length)]
    events = events_in(frames_of([*scores, 0]), every)
    assert [time for event in events for time in (event.start, event.end)] == pytest.approx(expected, abs=1e-3)


CUES = st.builds(cue, st.floats(0.2, 1), st.sampled_from(["cup", "phone", None]), st.sampled_from(["hold", "lift"]))
FRAMES = st.lists(st.dictionaries(st.sampled_from([1, 2]), st.lists(CUES, max_size=3)), min_size=10, max_size=40)


@given(FRAMES, INTERVALS)
def test_every_event_rests_on_reports(frames, every):
    for event in events_in(frames, every):
        assert 0 <= event.start < event.end <= len(frames) * every + 1e-3 and 0 < event.score <= 1
        during = frames[round(event.start / every) : round(event.end / every)]
        reports = [
            {each.object for each in cues.get(event.track, []) if each.is_reported and each.verb == event.verb}
            for cues in during
        ]
        assert reports[0] and sum(map(bool, reports)) >= 2 and event.object in set().union(*reports)


@given(FRAMES, INTERVALS)
def test_nobody_changes_anothers_events(frames, every):
    alone = [{track: cues for track, cues in frame.items() if track == 1} for frame in frames]
    assert [event for event in events_in(frames, every) if event.track == 1] == events_in(alone, every)


@given(st.lists(st.sampled_from([None, 0, 0.3, 0.9, 0.9]), min_size=20, max_size=60), INTERVALS)
def test_events_of_one_action_never_overlap(scores, every):
    times = [time for event in events_in(frames_of(scores), every) for time in (event.start, event.end)]
    assert times == sorted(set(times))


def test_weak_cues_prolong_an_event_for_a_while_and_start_none():
    assert events_in(frames_of([0.3] * 20)) == []
    (event,) = events_in(frames_of([0.3, 0.9, 0.9, *[0.3] * 6, 0.9, *[0.3] * 50]), every=0.45)
    assert (event.start, event.end) == (0.45, 6.3)


def test_two_things_in_two_hands_are_two_events():
    both = {1: [cue(0.9, "cup", box=(0.0, 0, 9, 9)), cue(0.8, "phone", box=(30.0, 0, 39, 9))]}
    events = events_in([{1: both[1][:1]}] * 3 + [both] * 3 + [{1: both[1][1:]}] * 6)
    assert [(event.object, event.start, event.end) for event in events] == [("cup", 0, 2.4), ("phone", 1.2, 4.8)]


def numbers_in(tracker, time, people, image=None, given=None):
    boxes = as_boxes([box_at(x) for x in people.values()])
    is_acting = np.zeros(len(boxes), dtype=bool)
    numbers = tracker.update(time, image or staged(people), boxes, np.full(len(boxes), 0.99), is_acting, given)
    return dict(zip(people, numbers.tolist(), strict=True))


def followed(frames, every=EVERY):
    "The numbers that each shirt had."
    tracker = Tracker()
    numbers = {}
    for step, people in enumerate(frames):
        for shirt, number in numbers_in(tracker, step * every, people).items():
            numbers.setdefault(shirt, set()).add(number)
    return numbers


@settings(max_examples=20)
@given(st.integers(0, 2**32 - 1), st.sampled_from([0.1, EVERY, 1]))
def test_people_who_wander_cross_and_hide_keep_their_numbers(seed, every):
    random = np.random.default_rng(seed)
    places = np.array([20.0, 85, 150])
    speeds = random.uniform(-30, 30, 3)
    hidden_from = random.integers(2, 12)
    frames = []
    for step in range(20):
        people = dict(zip([RED, BLUE, GREEN], places.tolist(), strict=True))
        if 0 <= (step - hidden_from) * every < 1.5:
            del people[BLUE]
        visible = {}
        for shirt, x in people.items():
            if all(abs(x - other) >= 24 for other in visible.values()):
                visible[shirt] = x
        frames.append({shirt: visible[shirt] for shirt in sorted(visible, key=lambda _: random.random())})
        speeds = np.where((places < 10) | (places > 158), np.sign(84 - places) * np.abs(speeds), speeds)
        places = (places + speeds * every).clip(0, 168)
    numbers = followed(frames, every)
    for shirt in [RED, BLUE, GREEN]:
        seen = [step for step, people in enumerate(frames) if shirt in people]
        long_absences = (np.diff(seen) * every > 2).sum()
        assert len(numbers[shirt]) <= 1 + long_absences
    assert not any(first & second for first, second in itertools.combinations(numbers.values(), 2))


@given(st.lists(st.lists(st.tuples(st.floats(-30, 200), st.floats(0, 90), st.floats(0, 1)), max_size=5), max_size=8))
def test_no_two_boxes_of_a_frame_share_a_number(frames):
    tracker = Tracker()
    for step, people in enumerate(frames):
        boxes = as_boxes([[x, 10, x + side, 10 + side] for x, side, _ in people])
        scores = np.array([score for *_, score in people])
        numbers = tracker.update(step * EVERY, backdrop(), boxes, scores, scores > 0.5)
        tracked = numbers[numbers != UNTRACKED].tolist()
        assert len(set(tracked)) == len(tracked) and set(tracked) <= set(range(1, tracker.count + 1))


@pytest.mark.parametrize(("away", "numbers"), [(2.4, {1}), (4, {1, 2})])
def test_a_track_waits_only_for_a_short_while(away, numbers):
    assert followed([{RED: 50}] * 3 + [{}] * round(away / EVERY) + [{RED: 50}] * 3) == {RED: numbers}


@pytest.mark.parametrize("empty_frames", [0, 2])
def test_a_stranger_in_the_same_place_gets_another_number(empty_frames):
    assert followed([{RED: 50}] * 3 + [{}] * empty_frames + [{BLUE: 50}] * 3) == {RED: {1}, BLUE: {2}}


def test_a_cut_ends_a_track_and_a_pan_or_a_blackout_does_not():
    first = staged({RED: 50})
    shots = [
        ({RED: 50}, first),
        ({}, Image.new("RGB", first.size)),
        ({RED: 50}, first),
        ({RED: 110}, ImageChops.offset(first, 60, 0)),
        ({RED: 110}, staged({RED: 110}, seed=1).transpose(Image.Transpose.FLIP_TOP_BOTTOM)),
    ]
    tracker = Tracker()
    numbers = [numbers_in(tracker, step * EVERY, *shot).get(RED) for step, shot in enumerate(shots)]
    assert numbers == [1, None, 1, 1, 2]


@pytest.mark.parametrize("brightness", [0.4, 1.8])
def test_a_change_of_light_ends_no_track(brightness):
    people = {(200, 190, 170): 50, (90, 110, 150): 120}
    tracker = Tracker()
    for step in range(6):
        image = ImageEnhance.Brightness(staged(people)).enhance(brightness if step > 2 else 1)
        assert list(numbers_in(tracker, step * EVERY, people, image).values()) == [1, 2]


def test_the_callers_numbers_are_used_as_they_are():
    tracker = Tracker()
    for step, ids in enumerate([[40, 0], [0, 40], [7, UNTRACKED]]):
        assert list(numbers_in(tracker, step * EVERY, {RED: 10, BLUE: 90}, given=np.array(ids)).values()) == ids
