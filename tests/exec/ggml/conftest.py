"""The plug-in and the devices that these tests run on.

By default that is ggml's CPU backend, with the usual cases. `make test-gpu` names devices in
TEST_GPU_DEVICES, which also selects every case.
"""

import os
import subprocess

import pytest
from support.devices import IS_WIDE, Device
from support.places import BUILD, LOCKSTEP


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "device" in item.fixturenames:
            item.add_marker("on_device")
    left_out = [item for item in items if item.get_closest_marker("wide") and not IS_WIDE]
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=left_out)


@pytest.fixture(scope="session")
def plugin():
    places = [os.environ.get("TEST_GPU_PLUGIN"), BUILD / "lockstep_ggml.so"]
    for path in [*places, BUILD / "tests" / "lockstep_ggml.so"]:
        if path is not None and os.path.exists(path):
            return {"LOCKSTEP_GPU_PLUGIN": str(path)}
    pytest.skip("the GPU plug-in is not built")


@pytest.fixture(scope="session")
def host(plugin):
    return Device("CPU", plugin)


@pytest.fixture(scope="session", params=os.environ.get("TEST_GPU_DEVICES", "CPU").split())
def device(request, plugin):
    # ggml hides a software device unless it is asked for.
    env = plugin | {"GGML_VK_VISIBLE_DEVICES": os.environ.get("GGML_VK_VISIBLE_DEVICES", "0")}
    env = env if request.param == "Vulkan0" else plugin
    command = [LOCKSTEP, "serve", "--list-devices"]
    listed = subprocess.run(command, env=os.environ | env, capture_output=True, text=True).stdout
    assert f" {request.param}: " in listed
    if f" {request.param}: llvmpipe" in listed:  # it gets ggml's large products wrong with these
        env = env | {"GGML_VK_DISABLE_COOPMAT": "1"}
    return Device(request.param, env)
