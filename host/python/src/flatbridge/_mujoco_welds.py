"""The welds of a MuJoCo world: closing one where its bodies are, and whose cargo a welded body is."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np


class Welds:
    """`crafts` are the benches' free bodies. Any other free body that welds join to one of them is its cargo."""

    def __init__(self, model: Any, data: Any, crafts: Sequence[int]) -> None:
        self._model, self._data, self._crafts = model, data, crafts
        self._roots: dict[int, set[int]] = {}
        for weld in np.flatnonzero(model.eq_type == mujoco.mjtEq.mjEQ_WELD).tolist():
            ends = [model.eq_obj1id[weld], model.eq_obj2id[weld]]
            bodies = ends if self._joins_bodies(weld) else model.site_bodyid[ends]
            self._roots[weld] = set(model.body_rootid[bodies].tolist())
        self._loose = set(model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE].tolist()) - set(crafts)
        self._owners: dict[int, int] = {}
        self.update_cargo()

    def _joins_bodies(self, weld: int) -> bool:
        return bool(self._model.eq_objtype[weld] == mujoco.mjtObj.mjOBJ_BODY)

    def switch(self, equality: int, is_active: bool) -> bool:
        """Returns whether that was a change."""
        if bool(self._data.eq_active[equality]) == is_active:
            return False
        if is_active and equality in self._roots and self._joins_bodies(equality):
            self._hold_present_pose(equality)
        self._data.eq_active[equality] = is_active
        return True

    def _hold_present_pose(self, weld: int) -> None:
        """Without this, MuJoCo would pull the bodies back to where the model's file has them."""
        model, data = self._model, self._data
        mujoco.mj_kinematics(model, data)
        first, second, parameters = model.eq_obj1id[weld], model.eq_obj2id[weld], model.eq_data[weld]
        # The parameters are the anchor in the second body, the anchor in the first, and the relative attitude.
        anchor = data.xpos[second] + data.xmat[second].reshape(3, 3) @ parameters[:3]
        parameters[3:6] = (anchor - data.xpos[first]) @ data.xmat[first].reshape(3, 3)
        mujoco.mju_mulQuat(parameters[6:10], data.xquat[first] * [1, -1, -1, -1], data.xquat[second])

    def update_cargo(self) -> None:
        """A body that two craft hold stays with the one that had it first, so that its mass never counts twice."""
        owners: dict[int, int] = {}
        for craft in self._crafts:
            for body in self._held_by(craft):
                if body not in owners or self._owners.get(body) == craft:
                    owners[body] = craft
        self._owners = owners

    def _held_by(self, craft: int) -> set[int]:
        closed = [roots for weld, roots in self._roots.items() if self._data.eq_active[weld]]
        held = {craft}
        while more := {body for roots in closed if roots & held for body in roots & self._loose} - held:
            held |= more
        return held - {craft}

    def cargo(self, craft: int) -> list[int]:
        return sorted(body for body, owner in self._owners.items() if owner == craft)
