"""Whom an actor trusts, and whom a learner lets in."""

import contextlib
import ipaddress
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from cryptography import x509
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from certificates import issue
from harness import connect, connect_bare, refusal, serving
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import open_channel
from onstage_protos.rpc.identity import Certificate, Identity
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.ports import bind_grpc
from onstage_protos.rpc.servers import make_server
from onstage_protos.rpc.tokens import Token, check_token
from onstage_protos.rpc.user_key import key_file, user_token
from onstage_protos.runtime.errors import InputError


def health(address, token, service="onstage.v1.Learner"):
    with connect(address, token) as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        reply = health_pb2_grpc.HealthStub(channel).Check(request, 30)
        return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


def with_own(*files, secret=None):
    return serving(Path("run"), identity=Identity(secret, Certificate.read(*files)))


def test_health_and_reflection_are_the_standard_ones():
    with serving(Path("run")) as learner, connect(learner.address) as channel:
        assert health(learner.address, None) == health(learner.address, None, "") == "SERVING"
        database = ProtoReflectionDescriptorDatabase(channel)
        assert {"onstage.v1.Replay", "grpc.health.v1.Health"} < set(database.get_services())
        service = DescriptorPool(database).FindServiceByName("onstage.v1.Learner")
        assert "Join" in service.methods_by_name


@pytest.mark.parametrize(
    "host",
    [x509.DNSName("*.lab.example"), x509.IPAddress(ipaddress.ip_address("2001:db8::1"))],
    ids=str,
)
def test_a_pinned_certificate_of_ones_own_is_trusted_whatever_host_it_names(host):
    with with_own(*issue([host])) as learner:
        assert health(learner.address, learner.identity.token) == "SERVING"


def test_with_no_pin_the_server_must_prove_that_it_has_the_same_token():
    with with_own(*issue(), secret=Token("s3cret")) as learner:
        assert health(learner.address, Token("s3cret")) == "SERVING"
        with pytest.raises(InputError, match="did not prove that it has the same one"):
            health(learner.address, Token("s3cre"))


@contextlib.contextmanager
def listening(identity, host="127.0.0.1"):
    """A server with nothing but the standard services."""
    identity = identity.to_listen_on(Address("127.0.0.1", 0), Path("secrets"))
    server = make_server(identity, ())
    address = bind_grpc(server, identity.certificate, Address(host, 0))
    server.start()
    try:
        yield address
    finally:
        server.stop(0)


@pytest.mark.parametrize("token", [None, Token("s3cret")])
def test_no_token_is_sent_without_tls_even_on_loopback(token):
    server = grpc.server(ThreadPoolExecutor(1))
    address = Address("127.0.0.1", server.add_insecure_port("127.0.0.1:0"))
    server.start()
    with pytest.raises(InputError, match="answers without TLS"):
        identify(address, token)
    server.stop(0)


def test_on_loopback_a_call_needs_the_users_key_which_their_clients_find():
    with listening(Identity()) as address, connect_bare(address) as bare:
        assert health(address, None, "") == health(address, Token("for another"), "") == "SERVING"
        check = health_pb2_grpc.HealthStub(bare).Check
        assert "UNAUTHENTICATED" in refusal(lambda: check(health_pb2.HealthCheckRequest()))
    assert stat.S_IMODE(key_file().stat().st_mode) == 0o600
    assert not Path("secrets").exists()


def test_the_users_secret_is_for_no_server_but_one_that_has_their_key(monkeypatch):
    Identity().to_listen_on(None, Path("secrets"))
    with contextlib.ExitStack() as stack:
        with monkeypatch.context() as another_user:
            another_user.setenv("XDG_STATE_HOME", str(Path("theirs").absolute()))
            theirs = stack.enter_context(listening(Identity()))
        with pytest.raises(InputError, match="only the user who started it"):
            identify(theirs, None)
    with listening(Identity(Token("s3cret"))) as address:
        assert identify(address, Token("s3cret")).token == Token("s3cret")
        with pytest.raises(InputError, match="needs a token"):
            identify(address, None)


@pytest.mark.parametrize("spoil", [lambda f: f.chmod(0o644), lambda f: f.write_text("damaged")])
def test_a_key_that_others_could_read_or_that_is_damaged_is_replaced(spoil):
    first = Identity().to_listen_on(None, Path("secrets"))
    assert first == Identity().to_listen_on(None, Path("secrets"))
    spoil(key_file())
    assert user_token() is None
    assert Identity().to_listen_on(None, Path("secrets")).user_token not in (None, first.user_token)


def test_first_runs_at_once_make_one_key():
    with ThreadPoolExecutor(4) as pool:
        made = set(pool.map(lambda _: Identity().to_listen_on(None, Path("secrets")), range(4)))
    assert [identity.user_token for identity in made] == [user_token()]


def test_a_user_with_no_home_gets_a_token_for_the_run(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("file/state").absolute()))
    with listening(Identity()) as address:
        assert health(address, Token(Path("secrets/token").read_text().strip()), "") == "SERVING"


def test_a_host_name_that_only_the_system_knows_is_enough(monkeypatch):
    def resolve(host, *rest, system=socket.getaddrinfo, **options):
        return system("127.0.0.1" if host == "rig.invalid" else host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with listening(Identity(Token("s3cret"))) as address:
        assert health(Address("rig.invalid", address.port), Token("s3cret"), "") == "SERVING"


def test_ipv6_loopback_works_as_ipv4_does():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6")
    with listening(Identity(), "::1") as address:
        assert health(address, None, "") == "SERVING"


def test_a_proof_that_was_made_for_another_certificate_is_no_good():
    real, relay = Certificate.read(*issue()), Certificate.read(*issue())
    server = make_server(Identity(Token("s3cret"), real), ())
    address = bind_grpc(server, relay, Address("127.0.0.1", 0))
    server.start()
    try:
        with pytest.raises(InputError, match="did not prove"):
            identify(address, Token("s3cret"))
    finally:
        server.stop(0)


def test_a_certificate_that_is_swapped_in_after_the_check_is_not_sent_the_token():
    with with_own(*issue()) as learner:
        peer = identify(learner.address, learner.identity.token)
    with (
        with_own(*issue()) as other,
        open_channel(other.address, peer) as channel,
        pytest.raises(grpc.RpcError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        check = health_pb2_grpc.HealthStub(channel).Check
        check(health_pb2.HealthCheckRequest(), 30)


def test_what_is_made_is_private_and_made_once():
    def made(folder):
        return Identity().to_listen_on(Address("0.0.0.0", 0), Path(folder))

    first = made("secrets")
    assert first == made("secrets") != made("other")
    assert Token.parse(first.token.reveal()) == first.token
    assert first.token.secret not in repr(first)
    assert {stat.S_IMODE(file.stat().st_mode) for file in Path("secrets").iterdir()} == {0o600}


def test_a_certificate_reads_however_it_was_saved():
    cert, key = issue()
    both = b"\xef\xbb\xbf" + (key.read_bytes() + cert.read_bytes()).replace(b"\n", b"\r\n")
    Path("both.pem").write_bytes(both)
    assert Certificate.read(Path("both.pem"), Path("both.pem")) == Certificate.read(cert, key)


@pytest.mark.parametrize(
    ("options", "files", "message"),
    [
        ({"days": -1}, ("cert", "key"), "expired on"),
        ({"hosts": ()}, ("cert", "key"), "names no host"),
        ({}, ("ca", "key"), "is not the key of"),
        ({}, ("key", "key"), "holds no certificate"),
        ({}, ("cert", "cert"), "holds no private key"),
    ],
)
def test_a_certificate_that_could_not_work_is_refused_at_the_start(options, files, message):
    issue(**options)
    with pytest.raises(InputError, match=message):
        Certificate.read(*(Path(f"{name}.pem") for name in files))


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_token_file_reads_alike_however_it_was_saved_and_yields_to_a_token(encoding, monkeypatch):
    Path("token").write_text("s3cret\r\n", encoding)
    monkeypatch.setenv("ONSTAGE_TOKEN_FILE", "token")
    monkeypatch.setenv("ONSTAGE_TOKEN", "")
    assert (check_token(None), check_token("own")) == (Token("s3cret"), Token("own"))


def test_a_token_file_that_is_missing_or_empty_does_not_mean_no_token(monkeypatch):
    monkeypatch.setenv("ONSTAGE_TOKEN_FILE", "token")
    with pytest.raises(InputError, match="token: No such file"):
        check_token(None)
    Path("token").write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        check_token(None)
