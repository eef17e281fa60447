"""moto's S3 server, behind a loopback proxy that counts, fails on demand, and enforces a policy."""

import http.client
import logging
from contextlib import closing, contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

from support.stand_in import Handler, Server

_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
_PER_CONNECTION = ("connection", "date", "server", "transfer-encoding", "expect")


class S3(Server):
    def __init__(self, moto_port):
        import boto3

        super().__init__(_Proxy)
        self.moto_port = moto_port
        self.signature = None  # of the last request
        self.allowed = None  # if set, the only prefixes of keys that may be listed and used
        settings = {"ENDPOINT_URL": self.address, "ACCESS_KEY": "x", "SECRET_KEY": "x"}
        self.env = {f"SNAKEMAKE_STORAGE_S3_{name}": value for name, value in settings.items()}
        self.env |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"}
        self.env |= {"no_proxy": "127.0.0.1"}
        keys = {"aws_access_key_id": "x", "aws_secret_access_key": "x", "region_name": "us-east-1"}
        self._direct = {"endpoint_url": f"http://127.0.0.1:{moto_port}", **keys}
        self._resource = boto3.resource

    def bucket(self, name):
        """A new bucket, for the test's own use. Its requests are not counted."""
        return self._resource("s3", **self._direct).create_bucket(Bucket=name)


@contextmanager
def serving(monkeypatch):
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    try:
        with S3(moto.get_host_and_port()[1]).running() as s3:
            for name, value in s3.env.items():
                monkeypatch.setenv(name, value)
            yield s3
    finally:
        moto.stop()


class _Proxy(Handler):
    def answer(self):
        self.server.signature = self.headers.get("Authorization")
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix("/").partition("/")[2]
        concerns = key or parse_qs(url.query).get("prefix", [""])[0]
        if self.server.allowed is not None and not concerns.startswith(self.server.allowed):
            return self.send(403, _DENIED)
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _PER_CONNECTION}
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.moto_port)) as moto:
            moto.request(self.command, self.path, self.body, headers)
            found = moto.getresponse()
            headers = {
                k.title(): v for k, v in found.getheaders() if k.lower() not in _PER_CONNECTION
            }
            is_download = self.command == "GET" and key and found.status < 300
            self.send(found.status, found.read(), headers, key if is_download else None)
