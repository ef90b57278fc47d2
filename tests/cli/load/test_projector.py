"""Where the image encoder comes from: a flag, or beside a model of -hf."""

import base64
import io
import json
import shutil

import pytest
from PIL import Image
from support.mock_hub import REPO
from support.server import Server
from support.tiny_encoders import encoder_model

RUN = ["run", "-p", "Hello", "-n", "1", "-t", "1", "-c", "256", "-v"]
BLIND = "the model will not see images"


def sees(result):
    return "image encoder" in result.stderr and BLIND not in result.stderr


@pytest.fixture(scope="module")
def files(lockstep, tmp_path_factory):
    folder = tmp_path_factory.mktemp("projector")
    lockstep("convert", encoder_model("qwen35"), "-o", folder / "m.gguf")
    lockstep("convert", encoder_model("gemma3"), "--mmproj", "-o", folder / "other.gguf")
    return {
        "model": folder / "m.gguf",
        "own": folder / "mmproj-m.gguf",
        "other": folder / "other.gguf",
    }


def publish(hub, files, **names):
    """Each file differs from the others, so that each is a download of its own."""
    published = [(name, files[what]) for what, listed in names.items() for name in listed.split()]
    hub.publish({name: path.read_bytes() + bytes(i) for i, (name, path) in enumerate(published)})


def downloaded(hub):
    return [name for name, _ in hub.downloads()]


@pytest.mark.parametrize(
    ("name", "projectors", "chosen"),
    [
        ("m-Q4_K_M.gguf", "mmproj-F32.gguf mmproj-F16.gguf mmproj-BF16.gguf", "mmproj-BF16.gguf"),
        ("m-Q4_K_M.gguf", "mmproj-m-F16.gguf mmproj-m-Q8_0.gguf", "mmproj-m-Q8_0.gguf"),
        ("a/m-Q8_0.gguf", "mmproj-Q8_0.gguf a/mmproj-F32.gguf b/mmproj.gguf", "a/mmproj-F32.gguf"),
    ],
)
def test_hf_takes_llama_cpps_choice_once(lockstep, hub, env, files, name, projectors, chosen):
    publish(hub, files, model=name, own=projectors)
    assert sees(lockstep(*RUN, "-hf", REPO, env=env))
    assert downloaded(hub) == [name, chosen]
    hub.requests.clear()
    assert sees(lockstep(*RUN, "-hf", REPO, env=env)) and hub.requests == []


def test_a_model_that_was_cached_without_it_starts_offline(lockstep, hub, env, files):
    publish(hub, files, model="m.gguf", own="mmproj.gguf")
    assert not sees(lockstep(*RUN, "-hf", REPO, "--no-mmproj", env=env))
    offline = lockstep(*RUN, "-hf", REPO, "--offline", env=env)
    assert BLIND in offline.stderr and "mmproj.gguf: offline" in offline.stderr
    hub.statuses = [404]
    assert BLIND in lockstep(*RUN, "-hf", REPO, env=env).stderr
    assert sees(lockstep(*RUN, "-hf", REPO, env=env))


def test_llama_cpps_caches_have_no_listing(lockstep, hub, env, files, tmp_path):
    publish(hub, files, model="m-Q4_K_M.gguf", own="mmproj-F16.gguf")
    lockstep(*RUN, "-hf", REPO, env=env)
    shutil.rmtree(next(tmp_path.rglob("trees")))
    assert sees(lockstep(*RUN, "-hf", REPO, "--offline", env=env))

    shutil.rmtree(tmp_path / "hub")
    flat = tmp_path / ".cache" / "llama.cpp"
    flat.mkdir(parents=True)
    for name, content in hub.files.items():
        (flat / f"owner_repo_{name}").write_bytes(content)
        record = {"url": f"{hub.url}/{REPO}/resolve/main/{name}"}
        (flat / f"owner_repo_{name}.json").write_text(json.dumps(record))
    assert sees(lockstep(*RUN, "-hf", REPO, "--offline", env=env))


def test_only_a_projector_that_was_named_must_fit(lockstep, hub, env, files):
    publish(hub, files, model="m.gguf", other="mmproj.gguf")
    assert "it belongs to another model" in lockstep(*RUN, "-hf", REPO, env=env).stderr
    named = lockstep(*RUN, "-m", files["model"], "-mm", files["other"], status=1)
    assert f"{files['other']}: it belongs to another model" in named.stderr


def test_nothing_is_downloaded_for_a_family_that_cannot_see(lockstep, model, hub, env, tmp_path):
    lockstep("convert", model, "-o", tmp_path / "m.gguf")
    hub.publish({"m.gguf": (tmp_path / "m.gguf").read_bytes(), "mmproj.gguf": b"unknown"})
    assert "no image encoder of qwen3 models" in lockstep(*RUN, "-hf", REPO, env=env).stderr
    assert downloaded(hub) == ["m.gguf"]


def test_flags_name_it(lockstep, hub, env, files):
    publish(hub, files, own="mmproj.gguf")
    run = [*RUN, "-m", files["model"]]
    assert not sees(lockstep(*run))
    assert sees(lockstep(*run, "--mmproj", files["own"], "--no-mmproj-offload"))
    assert sees(lockstep(*run, "-mmu", f"{hub.url}/{REPO}/resolve/main/mmproj.gguf", env=env))
    limits = ["--image-min-tokens", "9", "--image-max-tokens", "8"]
    assert "is above --image-max-tokens" in lockstep(*run, *limits, status=1).stderr


def test_a_folder_gets_its_processors_settings(lockstep, hub, env):
    hub.publish({path.name: path.read_bytes() for path in encoder_model("smolvlm").iterdir()})
    assert sees(lockstep(*RUN, "-hf", REPO, env=env))
    assert "preprocessor_config.json" in downloaded(hub)


def test_a_projector_in_place_of_the_model_is_named(lockstep, files):
    assert "give it with --mmproj" in lockstep(*RUN, "-m", files["own"], status=1).stderr


def test_only_other_bytes_in_an_open_projector_are_an_error(files, tmp_path):
    path = shutil.copy(files["own"], tmp_path / "p.gguf")

    def show(shade):
        picture = io.BytesIO()
        Image.new("L", (64, 64), shade).save(picture, "PNG")
        marker = server.get("/props")["media_marker"]
        data = [base64.b64encode(picture.getvalue()).decode()]
        body = {"prompt": {"prompt_string": f"a{marker}b", "multimodal_data": data}, "n_predict": 1}
        return server.request("POST", "/completion", body)

    with Server("-m", files["model"], "--mmproj", path, "-t", 1, "-c", 2048) as server:
        path.touch()
        assert show(1)[0] == 200
        path.chmod(0o600)
        path = path.rename(tmp_path / "moved.gguf")
        assert show(2)[0] == 200
        with path.open("r+b") as file:
            file.seek(path.stat().st_size * 3 // 4)
            file.write(bytes(20_000))
        status, reply = show(3)
        assert status >= 500 and "has been overwritten" in reply["error"]["message"]
