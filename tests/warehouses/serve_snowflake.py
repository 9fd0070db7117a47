"""fakesnow on the loopback port that is given. It runs in the emulator's own environment."""

import json
import sys
from importlib import import_module

import pyarrow as pa
import uvicorn
from fakesnow import arrow
from sqlglot import exp
from sqlglot.dialects import DuckDB
from starlette.responses import JSONResponse
from starlette.routing import Route

server = import_module("fakesnow.server")
plain_stage_info, plain_times = server.gcs_stage_info, arrow.timestamp_to_sf_struct


# Release 5 of the connector insists on fields that fakesnow leaves out of its answers, or does not set as asked.
async def login(request):
    answer = json.loads((await server.login_request(request)).body)
    answer["data"] |= {"masterToken": "dummy", "sessionId": 1}
    return JSONResponse(answer)


def stage_info(request, statement, answer):
    answer["overwrite"] = True
    return plain_stage_info(request, statement, answer) | {"region": "nowhere"}


def times(column):
    """It also wants a null time to be a null, and not a record of nulls."""
    records = plain_times(column)
    return pa.StructArray.from_arrays(records.flatten(), fields=[*records.type], mask=records.field(0).is_null())


server.gcs_stage_info, arrow.timestamp_to_sf_struct = stage_info, times
server.app.router.routes.insert(0, Route("/session/v1/login-request", login, methods=["POST"]))
# DuckDB's OCTET_LENGTH takes no text, and fakesnow does not translate it.
DuckDB.Generator.TRANSFORMS[exp.ByteLength] = lambda writer, call: writer.func("STRLEN", call.this)
server.shared_fs.duck_conn.execute("SET GLOBAL autoinstall_known_extensions = false")
uvicorn.run(server.app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
