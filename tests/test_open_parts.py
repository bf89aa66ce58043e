"The parts of vspgmn-open that need no pretrained network."

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipnet_hoi.core.files import InputError
from ipnet_hoi.core.records import Detections
from ipnet_hoi.core.vocabulary import load_vocabulary, name_key
from ipnet_hoi.open.crops import MAX_CROPS, attention_bias, person_windows, share_windows
from ipnet_hoi.open.lexicon import Phrase, built_in_bank, hico_wording, lexicon, verb_gerund
from ipnet_hoi.open.phrases import MAX_PHRASES, gerund, parse_phrase, parse_verbs
from ipnet_hoi.open.relations import relation_vocabulary, relation_wordings
from ipnet_hoi.open.scores import Calibration, PhraseTable, gather_evidence, score_phrases

BANK = built_in_bank()
SIZE = (640, 480)


@pytest.mark.parametrize(
    "spellings",
    [
        ["riding a horse", "ride a horse", "Rides_a_horse", "a person riding a horse", "someone who is riding a horse"],
        ["washing dishes", "wash dishes", "washes dishes"],
        ["carrying", "carry", "carries", "carry something"],
        ["tying a tie", "tie a tie", "ties a tie"],
        ["using a saw", "use a saw", "uses a saw"],
        ["kissing", "kiss", "kisses"],
        ["doing yoga", "do yoga", "does yoga"],
    ],
)
def test_spellings_of_one_phrase(spellings):
    assert {parse_phrase(spelling).text for spelling in spellings} == {spellings[0]}


@given(st.text(min_size=1, max_size=30))
def test_any_text_is_a_phrase_or_is_refused(text):
    try:
        phrases = parse_verbs([text])
    except InputError:
        return
    assert all(parse_phrase(phrase).text for phrase in phrases.values())


def test_built_in_verbs_are_left_alone_by_the_parser():
    verbs = {phrase.verb.split()[0] for phrase in BANK if phrase.action}
    assert all(gerund(verb) == verb for verb in verbs)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["phrases.txt", "my phrases"])
def test_a_file_of_phrases_as_editors_save_it(tmp_path, encoding, name):
    path = tmp_path / name
    path.write_bytes('# mine\r\nsmoking\r\n\r\n"sautéing onions",\r\n sit=sitting on \r\n'.encode(encoding))
    expected = {"smoking": "smoking", "sautéing onions": "sautéing onions", "sit": "sitting on"}
    assert parse_verbs(path) == parse_verbs(str(path)) == expected


@pytest.mark.parametrize(
    ("verbs", "message"),
    [
        (" , ", "phrases"),
        ("absent.txt", "absent.txt"),
        ("smoking,123", "no words"),
        ("=smoking", "no name"),
        ("a=smoking,A=running", "both"),
        ("without a helmet", "negation"),
        ("isn't smoking", "negation"),
        ("x" * 5000, "limit"),
        ([f"verb{number}" for number in range(MAX_PHRASES + 1)], "phrases"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_phrases_that_are_refused(verbs, message):
    with pytest.raises(InputError, match=message):
        parse_verbs(verbs)


def test_the_bank_has_both_benchmarks_and_hundreds_more():
    classes = [(phrase.action, phrase.object) for phrase in BANK if phrase.action]
    assert len(set(classes)) == len(classes)
    hico = load_vocabulary("hico")
    for action, thing in hico.classes:
        verb = hico.actions[action].verb
        is_left_out = verb == "no_interaction" or f"{verb} {hico.objects[thing]}" in lexicon().hico.left_out
        assert is_left_out != ((hico_wording(verb), hico.objects[thing]) in classes)
    verbs = {phrase.verb for phrase in BANK}
    for action in load_vocabulary("vcoco").actions:
        wordings = lexicon().vcoco_wording.get(action.name, [action.verb])
        assert verbs & {verb_gerund(wording) for wording in wordings}, action.name
    assert sum(not phrase.rare and phrase.object not in hico.objects for phrase in BANK if phrase.action) > 400


def test_no_built_in_phrase_accuses_or_labels_anyone():
    words = {word for phrase in BANK for word in name_key(f"{phrase.action} {phrase.text}").split()}
    assert not words & set("stab steal fight attack wield hunt gun beg pray protest man woman boy girl".split())


def test_the_lexicon_names_only_real_classes():
    coco = set(load_vocabulary("vcoco").objects)
    assert set(lexicon().synonyms.values()) <= coco
    assert {name for names in lexicon().detected_as.values() for name in names} <= coco
    relations = relation_vocabulary()
    assert set(relation_wordings(relations).values()) == {n for n, each in enumerate(relations.actions) if each.role}


def random_boxes(seed, count):
    "Some reach out of the image, and some have no area."
    corners = np.random.default_rng(seed).integers(-1, 12, (count, 2, 2)) * np.divide(SIZE, 10)
    return np.sort(corners, axis=1).reshape(count, 4)


@given(st.integers(0, 999), st.integers(1, 40))
def test_everyone_lies_in_one_of_a_few_crops(seed, count):
    people = Detections.of(random_boxes(seed, count), ["person"] * count)
    own = person_windows(people.boxes, SIZE)
    windows, owners = share_windows(own, np.random.default_rng(seed).random(count))
    assert len(windows) <= MAX_CROPS
    assert (windows[owners, :2] <= own[:, :2]).all() and (windows[owners, 2:] >= own[:, 2:]).all()
    assert (windows[:, :2] >= 0).all() and (windows[:, 2:] <= SIZE).all()
    bias = attention_bias(people, 0, windows[owners[0]], SIZE)
    assert (bias <= 1e-9).all() and np.isfinite(bias).all()


@given(st.integers(0, 999))
def test_a_score_is_a_probability_that_ignores_the_other_phrases(seed):
    rng = np.random.default_rng(seed)
    phrases = [
        Phrase("ride", "riding a horse", object="horse", familiarity=1),
        Phrase("hold", "holding", any_object=True, familiarity=0.8),
        Phrase("wave", "waving"),
    ]
    detections = Detections.of(random_boxes(seed, 4), ["person", "person", "horse", "cup"], rng.random(4))
    pairs = np.array([(human, thing) for human in range(2) for thing in range(4) if thing != human])
    logits = rng.normal(0, 4, (len(pairs), 3))
    odds = rng.normal(0, 5, (4, 3))

    def scored(asked):
        table = PhraseTable([phrases[number] for number in asked], np.arange(len(asked)))
        detail = np.array([200, 50, 0, 0])
        seen = logits[:, asked], logits.max(axis=1), odds[:, asked], detail, detections.scores
        rows, scores = score_phrases(table, gather_evidence(table, detections, pairs, *seen), Calibration())
        return {
            (human, asked[phrase], thing): score for (human, phrase, thing), score in zip(rows, scores, strict=True)
        }

    together = scored([0, 1, 2])
    assert together == scored([0]) | scored([1]) | scored([2])
    assert all(0 <= score <= 1 and human < 2 for (human, _, _), score in together.items())
