"""What the server answers. Every address starts with a secret token, so no other user or web page has one."""

import gzip
import secrets
import zlib
from importlib.resources import files
from math import prod
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from flask import Blueprint, Flask, Response, abort, redirect, request, send_from_directory
from pydantic import BaseModel, TypeAdapter, ValidationError
from werkzeug.security import safe_join

from brainprep.engines.registry import STREAMS
from brainprep.steps.results import former_ids
from brainprep.viewer.drawings import EditChangedError, ScanEdits
from brainprep.viewer.niivue import niivue_script
from brainprep.viewer.output import ReviewedOutput
from brainprep.viewer.volumes import ScanView, view_of
from featurestore.errors import BrainprepError
from qc.rating_changes import RatingChange, apply_changes, changing
from qc.ratings import ALL, Line, lock
from qc.report.ratings_data import SCRIPT, as_script, ratings_content, write_ratings_script

MAX_REQUEST_BYTES = 64_000_000
# Any port will do, since a tunnel may end on another. A page under any other name is not ours.
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; style-src 'self' "
    "'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_ASSETS = Path(str(files(__package__) / "assets"))


class SentLine(BaseModel):
    rating: Literal["", "pass", "fail"]
    note: str
    edits: str

    def as_line(self) -> Line:
        return Line(self.rating, self.note, self.edits)


class SentChange(BaseModel):
    id: str
    stream: str
    before: SentLine
    after: SentLine


def create_app(output: ReviewedOutput, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.json.sort_keys = False  # type: ignore[attr-defined]
    for routes in (_pages(output), _ratings(output), _scans(output)):
        app.register_blueprint(routes, url_prefix=f"/{token}")

    @app.before_request
    def admit() -> None:
        is_local = urlsplit(request.host_url).hostname in LOOPBACK_NAMES
        is_own_page = request.origin in (None, request.host_url.rstrip("/"))
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        if not (is_local and is_own_page and has_token):
            abort(403, "Open the address that `brainprep view` printed.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    def explain(error: Exception) -> tuple[dict[str, str], int]:
        if isinstance(error, EditChangedError):
            return {"error": str(error), "version": error.version}, 409
        return {"error": str(error)}, 500 if isinstance(error, OSError) else 400

    for kind in (BrainprepError, OSError, ValidationError, zlib.error):
        app.register_error_handler(kind, explain)
    return app


def _pages(output: ReviewedOutput) -> Blueprint:
    routes, reports, niivue = Blueprint("pages", __name__), output.layout.reports, niivue_script()

    @routes.get("/")
    def start() -> Any:
        return redirect("reports/index.html")

    @routes.get("/reports/<path:name>")
    def report_file(name: str) -> Response:
        if name == "assets/server.js":
            return send_from_directory(_ASSETS, "server.js")
        path = Path(safe_join(str(output.inside(reports)), name) or abort(404))
        if not (path.is_file() and path.resolve().is_relative_to(reports.resolve())):
            abort(404)
        return send_from_directory(reports, name)

    @routes.get("/viewer/<name>")
    def viewer_file(name: str) -> Response:
        if name == "niivue.js":
            return Response(
                niivue, mimetype="text/javascript", headers={"Cache-Control": "private, max-age=86400"}
            )
        return send_from_directory(_ASSETS, name)

    return routes


def _ratings(output: ReviewedOutput) -> Blueprint:
    routes, layout = Blueprint("ratings", __name__), output.layout

    def content() -> dict[str, Any]:
        return ratings_content(output.inside(layout.ratings), output.cohort.decisions, former_ids(layout))

    @routes.get(f"/reports/{SCRIPT}")
    def script() -> Response:
        """The one on disk is behind if the file was edited by hand."""
        return Response(as_script(content()), mimetype="text/javascript")

    @routes.post("/ratings")
    def change_ratings() -> dict[str, Any]:
        """Make the changes, if any, and answer with the file as it then is."""
        cohort, path, former = output.cohort, output.inside(layout.ratings), former_ids(layout)
        changes = [
            RatingChange((sent.id, sent.stream), sent.before.as_line(), sent.after.as_line())
            for sent in TypeAdapter(list[SentChange]).validate_python(request.json)
            if sent.id in cohort.scans and sent.stream in (ALL, *STREAMS)
        ]
        if not changes:
            return content()
        with changing(path, cohort.scans, former) as ratings:
            apply_changes(ratings, changes)
        with lock(path):
            return write_ratings_script(output.inside(layout.reports), path, cohort.decisions, former)

    return routes


def _scans(output: ReviewedOutput) -> Blueprint:
    """Each takes the scan's `id` and a `background` in its query. No path ever comes from the browser."""
    routes = Blueprint("scans", __name__)

    def asked_view() -> ScanView:
        return view_of(output, request.args["id"], request.args.get("background", ""))

    def asked_edits() -> ScanEdits:
        return ScanEdits(output, request.args["id"])

    @routes.get("/scan")
    def describe() -> dict[str, Any]:
        return asked_view().description() | {"edits": asked_edits().description()}

    @routes.get("/scan/files/<name>")
    def scan_file(name: str) -> Response:
        view = asked_view()
        return _binary(view.file(name), compress=name in view.description()["layers"])

    @routes.get("/scan/edits/<kind>")
    def start_drawing(kind: str) -> Response:
        drawing, version = asked_edits().drawing(kind, asked_view())
        response = _binary(drawing, compress=True)
        response.headers["Edit-Version"] = version
        return response

    @routes.put("/scan/edits/<kind>")
    def save_drawing(kind: str) -> dict[str, Any]:
        view, edits = asked_view(), asked_edits()
        drawing = zlib.decompressobj().decompress(request.get_data(), prod(view.display.grid.shape) + 1)
        version = edits.save(kind, view, drawing, request.headers["Edit-Version"])
        return {"version": version, "edits": edits.description()}

    return routes


def _binary(content: bytes, *, compress: bool) -> Response:
    """Labels compress fifty times, which helps over SSH. Other files take longer to compress than to send."""
    headers = {"Content-Encoding": "gzip"} if compress else {}
    return Response(
        gzip.compress(content, 1) if compress else content, 200, headers, "application/octet-stream"
    )
