"""The defaults that a run folder began with, which keep its trials' ids through an upgrade."""

from dataclasses import dataclass
from inspect import get_annotations, getmro
from typing import cast

from streamrl import user_code
from streamrl.agents.table import settings_class
from streamrl.records.spec import Defaults, digest_of
from streamrl.settings import OPERATIONAL, Config
from streamrl.settings.base import TrialSettings
from streamrl.settings.fields import fields_of

# Only folders of the first release have this entry. Its ids didn't follow the modules that code imports.
_FIRST_RELEASE = "rule:td"


@dataclass(frozen=True)
class Pinned:
    """What a folder knows of one agent on one family of environments."""

    cls: type[TrialSettings]
    family: str
    defaults: Config
    missing: Defaults  # what the folder must now keep
    folder: Defaults

    def identify(self, config: Config) -> tuple[str, Config, Defaults]:
        """The trial's id, its config as the folder's other trials have it, and what the folder must keep."""
        fields, steps, missing = fields_of(self.cls), int(config["steps"]), self.missing

        def is_default(key: str) -> bool:
            return key in fields and config[key] == fields[key].parse_default(self.family, steps)

        # A setting newer than the folder counts only once it is changed, so an upgrade restarts nothing.
        config = {
            k: v for k, v in config.items() if k in self.defaults or k in OPERATIONAL or not is_default(k)
        }
        uncounted = OPERATIONAL.union(
            k for k in self.cls.uncounted_at_default if k in config and is_default(k)
        )
        decisive = {key: value for key, value in config.items() if key not in uncounted}
        for key, value in decisive.items() if _FIRST_RELEASE in self.folder else ():
            if "." not in key and (former := user_code.without_imports(value)):
                # The imports are taken to be as they were when this release first saw them.
                first_seen = self.folder.get("imports", {}).get(former, {"reference": value})
                missing = missing | {"imports": missing.get("imports", {}) | {former: first_seen}}
                decisive[key] = former if first_seen["reference"] == value else value
        return digest_of(decisive), config, missing


def pinned(cls: type[TrialSettings], agent: str, family: str, folder: Defaults) -> Pinned:
    owner, own = agent, list(cls.own_settings)
    if user_code.is_reference(agent) and _FIRST_RELEASE in folder:
        rule = user_code.load(agent)
        if family in folder.get(inherited := f"rule:{getattr(rule, 'objective', '')}", {}):
            owner = inherited
            own += [
                key
                for base in getmro(cast(type, rule))
                for key in get_annotations(base)
                if key in fields_of(cls)
            ]
    kept = folder.get(owner, {}).get(family)
    defaults = kept or _todays(settings_class(agent), family)
    missing = {} if kept else {owner: {family: defaults}}
    # The digest of a user's code already fixes the defaults that it declares.
    return Pinned(cls, family, defaults | {key: _todays(cls, family)[key] for key in own}, missing, folder)


def _todays(cls: type[TrialSettings], family: str) -> Config:
    return {key: field.default_for(family) for key, field in fields_of(cls).items()}
