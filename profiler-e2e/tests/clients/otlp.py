"""Sends profiles that OpenTelemetry's own classes have built, and prints each answer as JSON.

Each line of the input names a transport and a request, in the revision of the installed classes.
"""

import gzip
import json
import os
import sys
import time
import urllib.error
import urllib.request

from google.protobuf import json_format
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2 as service

SECOND = 10**9
URL = sys.argv[1]
START = time.time_ns() - 60 * SECOND
TOKEN = [("authorization", "Bearer " + it) for it in sys.argv[2:]]


def new(name):
    """Gives a request with the stack `main;read`, and the scope of a resource of this service."""
    request = service.ExportProfilesServiceRequest()
    tables = request.dictionary
    tables.string_table.extend(["", "samples", "count", "cpu", "nanoseconds", "main", "read"])
    tables.string_table.extend(["profile.frame.type", "thread.name", "alloc_space", "bytes"])
    resource = request.resource_profiles.add()
    resource.resource.attributes.add(key="service.name", value={"string_value": name})
    if hasattr(tables, "stack_table"):
        for table in ["mapping", "location", "function", "link", "attribute", "stack"]:
            getattr(tables, table + "_table").add()
        for index, kind in [(1, "native"), (2, "kernel")]:
            tables.attribute_table.add(key_strindex=7, value={"string_value": kind})
            tables.function_table.add(name_strindex=4 + index)
            tables.location_table.add(lines=[{"function_index": index}], attribute_indices=[index])
        tables.attribute_table.add(key_strindex=8, value={"string_value": "worker"})
        tables.stack_table.add(location_indices=[2, 1])
    return request, resource.scope_profiles.add()


def add_cpu(scope, start=START, **sample):
    """As the eBPF profiler sends it, at 20 Hz."""
    profile = scope.profiles.add(
        time_unix_nano=start, duration_nano=5 * SECOND, period=SECOND // 20
    )
    profile.sample_type.type_strindex, profile.sample_type.unit_strindex = 1, 2
    profile.period_type.type_strindex, profile.period_type.unit_strindex = 3, 4
    profile.samples.add(stack_index=1, **sample)


def build(kind, name):
    request, scope = new(name)
    times = [START + it for it in range(40)]
    if not hasattr(request.dictionary, "stack_table"):
        profile = scope.profiles.add(time_nanos=START, location_indices=[0])
        profile.sample_type.add(type_strindex=1, unit_strindex=2)
        profile.sample.add(locations_length=1, value=[40])
    elif kind == "timestamps":
        add_cpu(scope, attribute_indices=[3], timestamps_unix_nano=times)
    elif kind == "value":
        add_cpu(scope, values=[3])
    elif kind == "event":
        add_cpu(scope, values=[1], timestamps_unix_nano=times[:1])
    elif kind == "link":
        request.dictionary.link_table.add(trace_id=b"1" * 16, span_id=b"2" * 8)
        add_cpu(scope, link_index=1, timestamps_unix_nano=times[:1])
    elif kind == "mixed":
        add_cpu(scope, values=[40])
        add_cpu(scope, values=[-1])
        add_cpu(scope, start=SECOND, values=[7])
    else:
        # As a collector passes on Go's heap file: all that the program has allocated so far.
        profile = scope.profiles.add(time_unix_nano=START + int(kind) * SECOND // 100)
        profile.sample_type.type_strindex, profile.sample_type.unit_strindex = 9, 10
        profile.samples.add(stack_index=1, values=[int(kind)])
    return request


def outcome(answer):
    partial = answer.partial_success
    return {"status": "OK", "rejected": partial.rejected_profiles, "message": partial.error_message}


def post(request, transport):
    is_json, answer = "json" in transport, service.ExportProfilesServiceResponse()
    kind = "application/json" if is_json else "application/x-protobuf"
    body = json_format.MessageToJson(request).encode() if is_json else request.SerializeToString()
    headers = dict([("content-type", kind), *TOKEN])
    if "gzip" in transport:
        body, headers["content-encoding"] = gzip.compress(body), "gzip"
    try:
        reply = urllib.request.urlopen(
            urllib.request.Request(URL + "/v1development/profiles", body, headers)
        )
    except urllib.error.HTTPError as error:
        return {"status": str(error.code), "message": error.read().decode(errors="replace")}
    assert reply.headers["content-type"] == kind
    if is_json:
        json_format.Parse(reply.read(), answer)
    else:
        answer.ParseFromString(reply.read())
    return outcome(answer)


def call(request, transport, channels={}):  # noqa: B006 - it keeps the connection between calls
    import grpc
    from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2_grpc

    scheme, address = URL.split("://")
    if not channels and scheme == "https":
        with open(os.environ["AUTHORITY"], "rb") as file:
            channels[0] = grpc.secure_channel(address, grpc.ssl_channel_credentials(file.read()))
    elif not channels:
        channels[0] = grpc.insecure_channel(address)
    stub = profiles_service_pb2_grpc.ProfilesServiceStub(channels[0])
    compression = grpc.Compression.Gzip if "gzip" in transport else None
    try:
        return outcome(stub.Export(request, metadata=TOKEN, compression=compression, timeout=60))
    except grpc.RpcError as error:
        return {"status": error.code().name, "message": error.details()}


def describe(path):
    """What OpenTelemetry's classes read in an export of the server's."""
    with urllib.request.urlopen(URL + path) as reply:
        request = service.ExportProfilesServiceRequest.FromString(reply.read())
    tables, rows = request.dictionary, []
    text = tables.string_table

    def frame(index):
        location = tables.location_table[index]
        kind = tables.attribute_table[location.attribute_indices[0]].value.string_value
        return (
            f"{kind}:{text[tables.function_table[location.lines[0].function_index].name_strindex]}"
        )

    for resource in request.resource_profiles:
        labels = {it.key: it.value.string_value for it in resource.resource.attributes}
        profile = resource.scope_profiles[0].profiles[0]
        for sample in profile.samples:
            own = [tables.attribute_table[it] for it in sample.attribute_indices]
            stack = tables.stack_table[sample.stack_index].location_indices
            rows.append(
                {
                    **labels,
                    **{text[it.key_strindex]: it.value.string_value for it in own},
                    "leaf first": [frame(it) for it in stack],
                    text[profile.sample_type.unit_strindex]: sum(sample.values),
                }
            )
    return rows


print("ready", flush=True)
for line in sys.stdin:
    transport, *words = line.split()
    if transport == "get":
        result = describe(*words)
    else:
        result = (call if "grpc" in transport else post)(build(*words), transport)
    print(json.dumps(result), flush=True)
