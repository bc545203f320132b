"""Renders one frame with MuJoCo or dm_control, through whichever OpenGL the variables choose."""

from __future__ import annotations

import importlib
import os
from typing import Any

from .skip import Skipped

_SIZE = 64
_SCENE = """
<mujoco><worldbody>
  <light pos="0 0 3"/><camera pos="0 0 3"/><geom type="sphere" size="0.5" rgba="1 0 0 1"/>
</worldbody></mujoco>
"""


def render(package: str) -> dict[str, Any]:
    """A red ball must fill the middle of the frame, and not its corner."""
    if os.environ.get("MUJOCO_GL", "").lower() in ("disable", "disabled", "off", "false", "0"):
        raise Skipped("MUJOCO_GL turns rendering off")
    frame = _dm_control() if package == "dm-control" else _mujoco()
    red, green, _ = map(int, frame[_SIZE // 2, _SIZE // 2])
    if red < green + 50 or frame[0, 0].any():
        raise RuntimeError("the frame does not show the scene")
    return {}


def _dm_control() -> Any:
    physics = importlib.import_module("dm_control.mujoco").Physics.from_xml_string(_SCENE)
    return physics.render(_SIZE, _SIZE, camera_id=0)


def _mujoco() -> Any:
    mujoco = importlib.import_module("mujoco")
    context = mujoco.GLContext(_SIZE, _SIZE)
    context.make_current()
    model = mujoco.MjModel.from_xml_string(_SCENE)
    data, scene, camera = mujoco.MjData(model), mujoco.MjvScene(model, 10), mujoco.MjvCamera()
    camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
    mujoco.mj_forward(model, data)
    mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
    drawing = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, drawing)
    frame = importlib.import_module("numpy").zeros((_SIZE, _SIZE, 3), "uint8")
    view = mujoco.MjrRect(0, 0, _SIZE, _SIZE)
    mujoco.mjr_render(view, scene, drawing)
    mujoco.mjr_readPixels(frame, None, view, drawing)
    return frame
