"""Writes a row and searches for it, with a client generated from proto/."""

import os

import grpc
from concord.v1 import rows_pb2, rows_pb2_grpc, search_pb2, search_pb2_grpc


def main() -> None:
    with grpc.insecure_channel(os.environ.get("CONCORD_ADDR", "127.0.0.1:7700")) as channel:
        row = rows_pb2.Row()
        row.fields.add(column="id", value=rows_pb2.Value(int=9))
        row.fields.add(column="title", value=rows_pb2.Value(text="Clay pot"))
        write = rows_pb2.WriteRequest(table="notes", mutations=[rows_pb2.Mutation(put=row)])
        rows_pb2_grpc.RowsStub(channel).Write(write, timeout=30)

        search = search_pb2.SearchRequest(table="notes", index="words", text="pot", select=["title"])
        for hit in search_pb2_grpc.SearchStub(channel).Search(search, timeout=30).hits:
            print(hit.key.values[0].int, hit.row.fields[0].value.text)


if __name__ == "__main__":
    main()
