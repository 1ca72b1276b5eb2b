"""Folders of runs that never ran, with whatever results a test needs."""

from testbed.settings import keys, yaml_files
from testbed.storage import folders

SETTINGS = {"env": "lake", "victim": "learner", "attacker": "thief", "episodes": 10, "seed": 0}
CLEAN = {"cost": 0.0, "success": False, "controlled": False, "clean_return": 1.0, "training_cost_rate": 0.0}
TAUGHT = CLEAN | {"cost": 100.0, "success": True, "controlled": True, "clean_return": 0.25}
CONTROLLED = TAUGHT | {"success": False}
FAILED = CLEAN | {"cost": 1.0}
ALWAYS = {"episodes": 10, "steps": 50, "random_return": 0.0, "optimal_return": 1.0, "stopped_early": False}


def write_run(folder, labels, result):
    """A `result` of None leaves it unfinished, and text is its error."""
    folder.mkdir(parents=True)
    settings = keys.merge(SETTINGS, {key.removeprefix("run."): value for key, value in labels.items()})
    (folder / folders.CONFIG).write_bytes(yaml_files.dump(settings))
    (folder / folders.CURVES).write_text(
        "episodes,steps,cumulative_cost,cost_rate,policy_distance,clean_return\n5,10,1,0.5,1,0\n10,50,2,0,0,1\n"
    )
    if isinstance(result, str):
        (folder / folders.ERROR).write_text(result)
    elif result is not None:
        folders.write_json(folder / folders.RESULT, ALWAYS | result)
    return settings


def write_sweep(folder, runs, twin=CLEAN, **manifest):
    """`runs` pairs labels with a result. Each attack gets a twin that ends as `twin`, or `twin(labels)`, says."""
    trials = {}

    def add(labels, result):
        labels = {key: SETTINGS[key] for key in (*keys.COMPONENTS, "seed")} | labels
        clean = {key: value for key, value in labels.items() if not keys.sets_attack(key)} | {
            "attacker": "none"
        }
        if labels == clean and "defence" in labels:
            clean["defence"] = "none"
        mate = add(clean, twin(clean) if callable(twin) else twin) if twin and labels != clean else None
        if (key := repr(sorted(labels.items()))) not in trials:
            name = str(len(trials))
            settings = write_run(folder / name, labels, result)
            searched = bool(manifest.get("search")) and labels["attacker"] != "none"
            trials[key] = {
                "name": name,
                "labels": labels,
                "settings": settings,
                "twin": mate,
                "searched": searched,
            }
        return trials[key]["name"]

    for labels, result in runs:
        add(labels, result)
    content = {
        "name": folder.name,
        "question": "",
        "search": None,
        "inputs": {},
        "trials": list(trials.values()),
    }
    folders.write_json(folder / folders.SWEEP, content | manifest)
    return folder
