"""No second client can use an engine that outfold has started."""

import os
import socket
import struct
import sys
import time

import psutil
import pytest

from outfold import OutfoldError
from outfold.spark.engine.differences import is_connect
from tests.deployments.processes import run


def server_of(spark):
    spark.range(1).collect()
    return spark.client._channel._server


@pytest.mark.embedded_only
def test_a_second_client_is_refused_and_nobody_can_take_the_port(spark):
    address = server_of(spark)._address
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
    with pytest.raises(OSError, match="in use"):
        socket.create_server(address)
    assert spark.range(3).count() == 3


@pytest.mark.embedded_only
def test_a_server_that_accepted_a_second_client_while_starting_is_not_used(monkeypatch):
    from outfold.spark.engine import private_server

    clients, connect = [], private_server.grpc.insecure_channel

    def connect_after_another(target, options):
        host, port = target.split(":")
        clients.append(socket.create_connection((host, int(port)), timeout=60))
        assert clients[-1].recv(1)  # the server's greeting
        return connect(target, options)

    monkeypatch.setattr(private_server.grpc, "insecure_channel", connect_after_another)
    with pytest.raises(OutfoldError, match="another client connected"):
        private_server.PrivateServer.start({"RUST_LOG": "off"}, [])
    for client in clients:
        with client:
            while client.recv(1_024):  # which times out unless the server has hung up
                pass


@pytest.mark.embedded_only
def test_after_its_connection_drops_the_session_goes_on_with_its_frames_and_settings(spark, setting):
    setting("spark.sql.session.timeZone", "Asia/Tokyo")
    zones = spark.range(1).selectExpr("current_timezone() AS zone")
    dropped = server_of(spark)
    with socket.socket(fileno=os.dup(dropped._accepted)) as connection:
        connection.shutdown(socket.SHUT_RDWR)
    while dropped.is_usable():
        time.sleep(0.01)
    assert zones.collect()[0]["zone"] == "Asia/Tokyo"
    assert server_of(spark) is not dropped
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(server_of(spark)._address)


@pytest.mark.embedded_only
def test_the_server_keeps_no_finished_query(spark):
    spark.range(3).collect()
    assert spark.interruptAll() == []


@pytest.mark.slow
@pytest.mark.embedded_only
def test_the_session_goes_on_after_an_interrupt_from_the_keyboard():
    program = """
import signal, time
from outfold.jobs import session
spark = session.get()
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    time.sleep(1)
print("counted", spark.range(3).count())
"""
    assert "counted 3" in run(sys.executable, "-c", program)


@pytest.mark.short
@pytest.mark.spark_only
def test_a_local_spark_asks_a_second_client_for_a_secret_that_no_process_shows(spark):
    if is_connect(spark):
        pytest.skip("outfold did not start this Spark")
    rpc_request, rpc_failure = 3, 5  # two of the types of Spark's messages
    with socket.create_connection(("127.0.0.1", int(spark.conf.get("spark.driver.port"))), timeout=60) as client:
        client.sendall(struct.pack(">qbqi", 29, rpc_request, 1, 8) + bytes(8))
        with client.makefile("rb") as answers:
            length, kind = struct.unpack(">qb", answers.read(9))
            said = answers.read(length - 9)
    assert kind == rpc_failure
    assert b"Sasl" in said or b"AuthRpcHandler" in said
    children = psutil.Process().children(recursive=True)  # Spark's launcher leaves a zombie among them
    shown = [part for child in children for part in child.as_dict(["cmdline"], ad_value=[])["cmdline"]]
    assert "spark.authenticate=true" in shown
    assert "authenticate.secret" not in str([shown, spark.sparkContext.getConf().getAll()])
