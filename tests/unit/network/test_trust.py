"""Which authorities the sandbox and the guard trust."""

import os
import ssl
import subprocess
from pathlib import Path

import pytest
import trustme

from guardfs.core.network.authority import load_authority
from guardfs.core.policy.folders import policy_for_run
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.runtime.run.trust import mount_trust
from tests.e2e.lived_in import write


@pytest.fixture
def mount(home, workspace, tmp_path, monkeypatch):
    """Returns the plan, what the guard trusts, and the content of the file that each variable names."""
    for name in [name for name in os.environ if "CA" in name.upper() or "CERT" in name]:
        monkeypatch.delenv(name)

    def mounted():
        plan, variables = MountPlan(), {}
        plan.add(Kind.READ_ONLY, "/")
        certificates = mount_trust(plan, policy_for_run((str(workspace),), (), (), None, None), tmp_path, variables)
        files = {name: (tmp_path / "certificates" / Path(path).name).read_bytes() for name, path in variables.items()}
        return plan, b"".join(certificates.persons), files

    return mounted


def test_the_persons_authorities_are_kept_and_a_projects_do_not_vouch_for_a_host(mount, home, workspace, monkeypatch):
    made = {name: trustme.CA() for name in ("node", "git 公司", "npm", "pip", "project")}
    for name, each in made.items():
        content = b"\xef\xbb\xbf" + each.cert_pem.bytes() + each.private_key_pem.bytes()
        (home / name).write_bytes(content.replace(b"\n", b"\r\n"))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(home / "node"))
    monkeypatch.setenv("CURL_CA_BUNDLE", str(home / "missing"))
    settings = {
        ".gitconfig": "[include]\npath = work\n",
        "work": '[http "https://git.example.org"]\n\tsslCAInfo = ~/git 公司\n',
        ".npmrc": '\ufeffcafile = "~/npm"\r\n',
        ".config/pip/pip.conf": f"[global]\ncert: {home}/pip\n",
    }
    write(home, settings)
    write(workspace, {".npmrc": f"cafile={home}/project\n"})

    plan, guards, files = mount()

    pems = [each.cert_pem.bytes() for each in made.values()]
    assert [pem in guards for pem in pems] == [True, True, True, True, False]
    assert {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE", "npm_config_cafile"} < set(files)
    system = os.path.realpath(ssl.get_default_verify_paths().openssl_cafile)
    assert Path(system).read_bytes() in files["SSL_CERT_FILE"] == Path(plan.mount_at(system).source).read_bytes()
    for content in files.values():
        assert all(pem in content for pem in (*pems, load_authority().certificate))
        assert b"PRIVATE" not in content
    assert files["NODE_EXTRA_CA_CERTS"].count(b"BEGIN") == len(pems) + 1


def test_a_newer_javas_store_keeps_its_authorities(mount, home, monkeypatch):
    (store := home / "jdk/lib/security/cacerts").parent.mkdir(parents=True)
    trustme.CA(organization_name="Company").cert_pem.write_to_path(home / "company")
    plain = ["-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE", "-J-Dkeystore.pkcs12.macAlgorithm=NONE"]
    keytool = ["keytool", "-storepass", "changeit", "-keystore"]
    subprocess.run([*keytool, store, "-importcert", "-noprompt", "-file", home / "company", *plain], check=True)
    monkeypatch.setenv("JAVA_HOME", str(home / "jdk"))

    listed = subprocess.check_output([*keytool, mount()[0].mount_at(str(store)).source, "-list", "-v"], text=True)

    assert "O=Company" in listed
    assert "CN=guardfs sandbox authority" in listed
