"""A job of `calibrate`, `estimate` or `book`, from its config to its folder."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import pandas as pd
import torch
import yaml
from pydantic import ValidationError

from sigcli.calibration.calibrate import Calibration
from sigcli.calibration.estimate import Estimation
from sigcli.calibration.parameters import MARKET_KEYS
from sigcli.calibration.study import Study
from sigcli.core.dates import in_years
from sigcli.core.errors import InputError, suggest
from sigcli.core.progress import Progress
from sigcli.core.settings import Settings
from sigcli.models.base import TradedModel
from sigcli.runs.book import Book
from sigcli.runs.config import GROUPS, SECTIONS, describe_faults, part_from, section_of
from sigcli.runs.files import write_atomically
from sigcli.runs.provenance import provenance
from sigcli.runs.results import Result
from sigcli.runs.tensors import save_figures

STUDIES: dict[str, type[Study]] = {"calibrate": Calibration, "estimate": Estimation, "book": Book}
MODEL_FILE, RESIDUALS_FILE = "model/calibrated.yaml", "residuals.csv"


class Calibrated(Result):
    """The result of `calibrate`."""

    @property
    def model(self) -> TradedModel:
        """The fitted model, with its spot and curves."""
        assert self.folder is not None
        model = part_from("model", yaml.safe_load((self.folder / MODEL_FILE).read_bytes()))
        assert isinstance(model, TradedModel)
        return model

    @property
    def residuals(self) -> pd.DataFrame:
        """A row for each quote that was fitted or is bad, as in `residuals.csv`."""
        assert self.folder is not None
        return pd.read_csv(self.folder / RESIDUALS_FILE)


def study_from(config: dict[str, Any]) -> Study:
    keys = dict(config)
    if (command := keys.pop("command")) not in STUDIES:
        raise InputError(f"command={command}: {suggest(str(command), STUDIES)}")
    if isinstance(model := keys.get("model"), dict) and command == "calibrate":
        keys["model"] = {k: v for k, v in model.items() if not (k in MARKET_KEYS and v is None)}
    for name in (GROUPS | SECTIONS).keys() & STUDIES[command].model_fields.keys():
        keys[name] = part_from(name, keys.get(name) or {})
    try:
        study = STUDIES[command](**keys)
    except ValidationError as error:
        raise InputError(*describe_faults(error, STUDIES[command], "", command)) from None
    return in_years(study, getattr(study, "valuation_date", None))


def study_config(study: Study) -> dict[str, Any]:
    """What is left to the quotes stays null."""
    config = {"command": next(name for name, kind in STUDIES.items() if type(study) is kind)}
    plain: dict[str, Any] = config | study.model_dump(mode="json", exclude=set(GROUPS))
    plain |= {name: part and section_of(part) for name, part in study if name in GROUPS}
    if isinstance(study, Calibration):
        unset = [key for key in MARKET_KEYS if key not in study.model.model_fields_set]
        plain["model"] |= dict.fromkeys(unset)
    return plain


def conduct(study: Study, folder: Path, progress: Progress) -> Result:
    """The result is stored last, so that a folder with a result is whole."""
    start = perf_counter()
    with study.hardware.activate(), torch.no_grad():
        found = study.run(progress, folder)
        result = Result(
            status="ok",
            problem=found.statement,
            estimates=found.estimates,
            quantities=found.quantities,
            interval=found.interval,
            notes=found.notes,
            tables=found.tables,
            provenance=provenance(study),
            config=study_config(study),
            seconds={"total": perf_counter() - start},
        )
    save_figures(folder, found.figures)
    if found.model is not None:
        write_atomically(folder / MODEL_FILE, _as_yaml(found.model))
    if found.residuals is not None:
        write_atomically(folder / RESIDUALS_FILE, found.residuals.to_csv(index=False))
    result.save(folder)
    return replace(result, folder=folder)


def _as_yaml(model: Settings) -> str:
    hidden = [key for key, field in type(model).model_fields.items() if not field.repr]
    keys = {key: value for key, value in section_of(model).items() if key not in hidden}
    text: str = yaml.safe_dump(keys, sort_keys=False, default_flow_style=None)
    if text.startswith("{"):
        text = yaml.safe_dump(keys, sort_keys=False)
    # Hydra would take such text in a user's key for an interpolation.
    return f"# {model.label()}, fitted to option quotes.\n" + text.replace("${", "\\${")
