"""moto's S3 server on 127.0.0.1, with a hook for delays and failures."""

import logging
import threading

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


class S3Server:
    """`before()` runs at each request, and may give a status to answer with."""

    def __init__(self, set_variable, bucket="data"):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.before, self._bucket = None, bucket
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }
        for name, value in self.variables.items():
            set_variable(name, value)

    def __enter__(self):
        self._thread.start()
        self._client = boto3.client("s3")
        self._client.create_bucket(Bucket=self._bucket)
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._thread.join()

    def upload(self, folder):
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            key = file.relative_to(folder.parent).as_posix()
            self._client.put_object(Bucket=self._bucket, Key=key, Body=file.read_bytes())
        return f"s3://{self._bucket}/{folder.name}"

    def _answer(self, request, respond):
        if self.before and (status := self.before()):
            respond(status, [("Content-Length", "0")])
            return []
        return self._moto(request, respond)
