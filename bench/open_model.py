"""Rebuilds vspgmn-open, apart from its graph's training and its box head.

python -m bench.open_model labels DATA OUT.json
python -m bench.open_model assemble DATA GRAPH BOX_HEAD.safetensors OUT [CACHE]

DATA has the folders vcoco, hico, unlabelled and actions/train that the manual's page on models describes.
"""

import sys
from collections import Counter
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from scipy.optimize import minimize, minimize_scalar
from tqdm import tqdm

from ipnet_hoi.core.records import Labels, merge_boxes
from ipnet_hoi.data.formats import read_labels, write_labels
from ipnet_hoi.model import build_model
from ipnet_hoi.model.perturbation import carried_links, match_boxes
from ipnet_hoi.model.saved import load_model, save_model
from ipnet_hoi.open.asking import ask, with_phrases
from ipnet_hoi.open.competition import smoothed
from ipnet_hoi.open.family import person_targets
from ipnet_hoi.open.features import with_people
from ipnet_hoi.open.lexicon import built_in_bank, built_in_vocabulary, lexicon, sentence, verb_gerund
from ipnet_hoi.open.network import OpenConfig
from ipnet_hoi.open.relations import ANY_RELATION, hico_relation, relation_vocabulary, relation_wordings
from ipnet_hoi.open.scores import FULL_DETAIL, Calibration, PersonWeights, pair_scores, person_features, visibility
from ipnet_hoi.perception.cache import FeatureCache
from ipnet_hoi.perception.detectors import Selection, load_detector
from ipnet_hoi.perception.devices import Placement
from ipnet_hoi.perception.image_text import IMAGE_TEXT_MODEL, text_tower
from ipnet_hoi.vspgmn.scores import NO_OBJECT, possible_actions

RELATIONS = relation_vocabulary()
IMAGES_PER_CLASS = 40  # of HICO-DET, whose common classes would otherwise drown the rest
IMAGES_PER_IDLE_CLASS = 10  # for its "no interaction"
LEAST_WEIGHT = 0.03
UNCERTAIN = 0.95  # given scores of 1, vspgmn-hico takes every box to be in some pair
POSTURES = {"stand": "standing", "sit_instr": "sitting", "walk": "walking", "smile": "smiling"}
BUILT_IN_HANDICAP = 0.9  # off the log-odds: one of a thousand phrases is less likely than one that was asked for


def vcoco_labels(data):
    folders = sorted((data / "vcoco").glob("images*"))
    return read_labels(data / "vcoco/vcoco_trainval.json", images=folders)


def balanced(hico):
    "Samples of `hico`, with each class a few dozen times if it has that many."
    (idle,) = hico.vocabulary.action_ids(["no_interaction"])
    counts = Counter()
    for row in np.random.default_rng(0).permutation(len(hico)):
        sample = hico.samples[row]
        classes = {(action, sample.detections.labels[thing]) for _, action, thing in sample.links.tolist()}
        if any(counts[key] < (IMAGES_PER_IDLE_CLASS if key[0] == idle else IMAGES_PER_CLASS) for key in classes):
            counts.update(classes)
            yield merge_boxes(sample)


def taught_links(teacher, samples, relation_ids, box_score=1.0):
    "For each of `samples`, the teacher's links among its true boxes: person, relation, object and weight."
    possible = possible_actions(teacher.spec) & (relation_ids >= 0)
    for sample in tqdm(samples, desc="labelling", disable=None):
        boxes = sample.detections
        boxes = replace(boxes, scores=boxes.scores * box_score)
        outputs = teacher.infer([replace(sample, detections=boxes)])
        _, humans, things = outputs["rows"].numpy().T
        classes = np.append(teacher.vocabulary.object_ids(boxes.labels), NO_OBJECT)[things]
        weights = outputs["logits"].sigmoid().numpy() * possible[classes]
        row, action = np.nonzero(weights > LEAST_WEIGHT)
        yield np.column_stack([humans[row], relation_ids[action], things[row], weights[row, action].round(3)])


def true_links(samples, relation_ids):
    for sample in samples:
        humans, actions, things = sample.links.T
        yield np.column_stack([humans, relation_ids[actions], things, sample.link_weights])[relation_ids[actions] >= 0]


def joined(sample, *parts):
    "`sample` with the links of all `parts`, and one of `ANY_RELATION` for each pair that does more than look."
    links = np.vstack(parts)
    look, any_relation = RELATIONS.action_ids(["look_obj", ANY_RELATION])
    contacts = links[(links[:, 2] >= 0) & (links[:, 1] != look)]
    contacts[:, 1] = any_relation
    links = np.vstack([links, contacts])
    links = links[np.argsort(-links[:, 3], kind="stable")]
    links = links[np.unique(links[:, :3], axis=0, return_index=True)[1]]
    return replace(sample, links=links[:, :3].astype(np.int64), weights=links[:, 3], tags=None)


def write_relation_labels(data, out):
    "Labels for all relations. Each dataset lacks some, and gets those from the model of the other."
    vcoco = vcoco_labels(data).samples
    hico = read_labels(data / "hico/trainval_hico.json", sizes=data / "hico/train_sizes.json")
    chosen = list(balanced(hico))
    unlabelled = read_labels(data / "unlabelled/instances.json").samples
    vcoco_model = load_model("vspgmn-vcoco")
    hico_model = load_model("vspgmn-hico")
    vcoco_ids = RELATIONS.action_ids(action.name for action in vcoco_model.vocabulary.actions)
    hico_ids = RELATIONS.action_ids(hico_relation(action.verb) for action in hico.vocabulary.actions)
    hico_only = np.where(np.isin(hico_ids, vcoco_ids), -1, hico_ids)
    parts = [
        (vcoco, true_links(vcoco, vcoco_ids), taught_links(hico_model, vcoco, hico_only, UNCERTAIN)),
        (chosen, true_links(chosen, hico_ids), taught_links(vcoco_model, chosen, vcoco_ids)),
        (
            unlabelled,
            taught_links(vcoco_model, unlabelled, vcoco_ids),
            taught_links(hico_model, unlabelled, hico_only, UNCERTAIN),
        ),
    ]
    samples = [sample for part in parts for sample in map(joined, *part)]
    write_labels(Labels(RELATIONS, samples, labelled_by="vspgmn-vcoco and vspgmn-hico"), out)


def seen(labels, placement, cache):
    "Those of `labels` that have a photograph, with the detector's boxes and the people's vectors."
    detector = load_detector(placement=placement)
    samples = []
    for sample in tqdm([each for each in labels.samples if each.image], desc="looking", disable=None):
        sample = replace(sample, detected=Selection()(detector(sample.image, cache)))
        samples.append(with_people(sample, cache, placement, IMAGE_TEXT_MODEL))
    return replace(labels, samples=samples)


@torch.no_grad()
def built_in_model(graph, box_head, mean_person, encode):
    "An open model of these parts, for the built-in phrases."
    bank = built_in_bank()
    phrases = [phrase for phrase in bank if phrase.action]
    wordings = relation_wordings(graph.vocabulary)
    settings = {name: value for name, value in vars(graph.config).items() if name != "threshold"}
    config = OpenConfig(
        **settings, relation_count=len(graph.vocabulary.actions), wordings=tuple(wordings.items()), bank=bank
    )
    model = build_model(config, graph.vocabulary)
    network = model.network
    network.graph.load_state_dict(graph.network.state_dict())
    network.box_head.load_state_dict(box_head)
    network.bank_vectors.copy_(encode([phrase.sentence for phrase in bank]))
    network.wording_vectors.copy_(encode([sentence(wording) for wording in wordings]))
    network.verb_vectors.copy_(encode([sentence(verb) for verb in config.bank_verbs]))
    network.competition.bank.copy_(smoothed(network.bank_vectors, network.bank_vectors))
    network.competition.mean_person.copy_(torch.from_numpy(mean_person))

    vocabulary = built_in_vocabulary(bank)
    verbs = [verb_gerund(action.verb) for action in vocabulary.actions]
    model = with_phrases(model, vocabulary, phrases, verbs, encode)
    model.network.competition.priors -= BUILT_IN_HANDICAP
    model.config = replace(model.config, built_in=True)
    model.trained_on = (
        "V-COCO's and HICO-DET's training labels and other COCO photographs, partly model-labelled; "
        "the box head on COCO and VRD; calibrated on V-COCO's and Stanford 40's training photographs"
    )
    return model


def evidence_of(model, labels):
    "For each sample: it, the table of the model's phrases, and the evidence."
    postprocessor = model.postprocessor
    for sample in labels.samples:
        (evidence,) = postprocessor.evidence(model.infer([sample]), [sample])
        yield sample, postprocessor.table, evidence


def person_examples(model, labels, texts):
    "The features and truth of each clearly seen, labelled person and each of `texts`, which are by action."
    asked = ask(model, texts)
    columns = labels.vocabulary.action_ids(texts)
    features = []
    truth = []
    for sample, table, evidence in evidence_of(asked, labels):
        does = person_targets(sample, replace(asked.spec, vocabulary=labels.vocabulary)).numpy()[:, columns]
        is_known = (does[:, 0] >= 0) & (visibility(evidence) * evidence.confidence > 0.9)
        own = person_features(table, evidence)[is_known]
        features += [own[:, table.action_ids == action].max(axis=1) for action in range(len(texts))]
        truth += list(does[is_known].T)
    return np.concatenate(features), np.concatenate(truth)


def fit_person_weights(features, truth):
    "Logistic regression, drawn a little towards zero."

    def loss(weights):
        logits = features @ weights
        return (np.logaddexp(0, logits) - truth * logits).sum() + 0.3 * (weights[:-1] ** 2).sum()

    return PersonWeights(*minimize(loss, astuple(PersonWeights())).x.round(2).tolist())


def fit_bare_odds(model, vcoco):
    "How far the pixels should move the graph's logits, by the cross-entropy of V-COCO's pairs."
    asked = ask(model, {name: wordings[0] for name, wordings in lexicon().vcoco_wording.items()})
    action_ids = vcoco.vocabulary.action_ids(action.name for action in asked.vocabulary.actions)
    examples = []
    for sample, table, evidence in evidence_of(asked, vcoco):
        matches = match_boxes(sample.given, sample.detections, vcoco.vocabulary)
        links = set(map(tuple, carried_links(sample, matches)[:, :3].astype(int).tolist()))
        actions = action_ids[table.action_ids[evidence.phrases]]
        truth = np.array([link in links for link in zip(evidence.humans, actions, evidence.objects, strict=True)])
        examples.append((evidence, truth.astype(bool), ~np.isin(matches[evidence.humans], sample.bystanders)))

    def loss(weight):
        calibration = Calibration(bare_odds=weight)
        total = 0
        for evidence, truth, is_labelled in examples:
            scores = pair_scores(table, evidence, calibration)
            total -= np.log(np.where(truth, scores, 1 - scores)[is_labelled] + 1e-9).sum()
        return total

    return round(float(minimize_scalar(loss, bounds=(0, 1)).x), 2)


def calibrated(model, vcoco, actions):
    names = {action.name: action.name for action in actions.vocabulary.actions}
    calibration = Calibration(
        activity=fit_person_weights(*person_examples(model, actions, names)),
        filler=fit_person_weights(*person_examples(model, vcoco, POSTURES)),
        bare_odds=fit_bare_odds(model, vcoco),
    )
    print(calibration)
    return replace(model, config=replace(model.config, calibration=calibration))


def assemble(data, graph, box_head, out, cache=None):
    placement = Placement.of()
    actions = read_labels(data / "actions/train/people.json", images=data / "actions/train/images")
    actions = seen(actions, placement, FeatureCache(cache))
    vcoco = seen(vcoco_labels(data), placement, FeatureCache(cache))
    vectors = np.concatenate(
        [each.features["vectors"][each.features["detail"] > FULL_DETAIL] for each in vcoco.samples]
    )
    model = built_in_model(load_model(graph), load_file(box_head), vectors.mean(axis=0), text_tower(placement))
    save_model(calibrated(model.place(placement), vcoco, actions), out, half=True)


if __name__ == "__main__":
    step, *paths = sys.argv[1:]
    {"labels": write_relation_labels, "assemble": assemble}[step](*map(Path, paths))
