"""Short English search queries for training the text encoder. The word lists are model-written."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from recipe import sources
from recipe.dataset import list_collection_clips, read_rows
from recipe.weights import Arrays

PROMPT = "This is a sound of {}."  # CLAP retrieves better with a sentence than with bare keywords
MIN_WORD_COUNT = 3
COMBINATION_COUNT = 3000
MATERIALS = "metal wood wooden glass plastic paper stone ceramic rubber cloth leather cardboard ice gravel"
MODIFIERS = "heavy light small large big soft loud quiet distant fast slow short long deep high low old electric wet"
OBJECTS = (
    "door gate box bottle can pipe chain drawer window lid cup plate pot chair ball key lock switch bell footsteps"
)
ACTIONS = "slam open close hit impact drop break scrape creak rattle knock tap slide roll shake crash squeak click"
EFFECTS = """
laser, laser gun, blaster, zap, sci-fi, spaceship, robot, alien, monster, zombie, dragon, ghost, creature growl, magic,
magic spell, fireball, sparkle, sword, sword clash, sword swing, knife stab, axe, arrow, bow and arrow, shield, armor,
punch, kick, body fall, bone break, gore, splat, whip crack, swoosh, swish, riser, stinger, drone, boom, sub bass,
glitch, 8-bit, retro game, arcade, chiptune, coin pickup, power up, level up, game over, jump, menu click, button click,
notification, error beep, success chime, user interface, ringtone, cartoon, boing, horror, suspense, cinematic, foley,
ambience, room tone, pistol, rifle, shotgun, gun reload, ricochet, grenade, cannon, missile, rocket, bomb, earthquake,
avalanche, lava, rock fall, debris, electric spark, short circuit, teleport, force field, sonar, morse code, dice roll,
cash register, elevator, light switch, match strike, cork pop, heartbeat, pain, death scream, wolf howl, lion, tiger,
elephant, bear, monkey, donkey, dolphin, eagle, bat, snake, mosquito, cicada, snare drum, kick drum, hi-hat, fanfare
"""


def list_words(text: str) -> list[str]:
    """Return the lower-case ASCII words of `text`."""
    return re.findall(r"[a-z]+", text.lower())


def _read_ontology(data_directory: Path) -> list[dict[str, str]]:
    return list(json.loads((data_directory / "text/ontology.json").read_text(encoding="utf-8")))


def list_queries(data_directory: Path, captions: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the names of sounds, and other queries: words, keyword lists and combinations."""
    rng = np.random.default_rng(0)
    clotho = read_rows(data_directory / "text/clotho_metadata_development.csv", "latin-1")
    keyword_lists = [row["keywords"].split(";") for row in clotho]
    class_names = [entry["name"] for entry in _read_ontology(data_directory)]
    names = [*sources.NAMES, *EFFECTS.split(",")]
    names += [name for text in class_names for name in re.sub(r"\(.*?\)", "", text).split(",")]
    labels = {recording.label for recording in list_collection_clips(data_directory)}
    keywords = [keyword for keyword_list in keyword_lists for keyword in keyword_list]
    word_counts = Counter(word for text in [*captions, *keywords] for word in list_words(text))
    queries = [word for word, count in word_counts.items() if count >= MIN_WORD_COUNT]
    queries += [label for label in labels if len(label.split()) <= 4]
    queries += [" ".join(rng.permutation(keyword_list)[: rng.integers(2, 5)]) for keyword_list in keyword_lists]
    materials, modifiers, objects, actions = (words.split() for words in (MATERIALS, MODIFIERS, OBJECTS, ACTIONS))
    queries += map(" ".join, [*product(materials, objects + actions), *product(objects, actions)])
    for _ in range(COMBINATION_COUNT // 2):
        queries.append(" ".join(rng.choice(words) for words in (materials + modifiers, objects, actions)))
        queries.append(f"{rng.choice(modifiers)} {rng.choice(sources.NAMES)}")
    distinct_names, distinct_queries = ({" ".join(list_words(text)) for text in texts} for texts in (names, queries))
    return sorted(distinct_names - {""}), sorted(distinct_queries - distinct_names - {""})


def build_query_pool(
    data_directory: Path, captions: Sequence[str], embed_texts: Callable[[Sequence[str]], np.ndarray]
) -> Arrays:
    """Return each query's `text`, its teacher `embedding`, and `is_name`. AudioSet's descriptions are included."""
    names, queries = list_queries(data_directory, captions)
    descriptions = [entry["description"].partition(". ")[0] for entry in _read_ontology(data_directory)]
    texts = names + queries + descriptions
    return {
        "text": np.array(texts),
        "embedding": embed_texts([*map(PROMPT.format, names + queries), *descriptions]).astype(np.float16),
        "is_name": np.arange(len(texts)) < len(names),
    }
