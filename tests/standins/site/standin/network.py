"""The stand-in's collectives: the ranks meet at NEURON_RT_ROOT_COMM_ID, and rank 0 computes."""

import pickle
import socket
import time


def receive(connection):
    with connection.makefile("rb") as stream:
        return pickle.load(stream)


class Communicator:
    """Like the real one, it returns only when every rank has joined."""

    def __init__(self, root, rank, world_size, patience):
        host, _, port = root.rpartition(":")
        assert host in ("127.0.0.1", "localhost"), "the stand-in's ranks share one host"
        self.rank, self.peers = rank, {}
        if rank == 0:
            with socket.create_server((host, int(port))) as listener:
                listener.settimeout(patience)
                while len(self.peers) < world_size - 1:
                    connection = listener.accept()[0]
                    self.peers[int.from_bytes(connection.recv(2), "big")] = connection
            assert sorted(self.peers) == list(range(1, world_size))
            return
        deadline = time.monotonic() + patience
        while not self.peers:
            try:
                self.peers[0] = socket.create_connection((host, int(port)))
            except ConnectionRefusedError:
                assert time.monotonic() < deadline, "rank 0 never came"
                time.sleep(0.02)
        self.peers[0].sendall(rank.to_bytes(2, "big"))

    def execute(self, inputs, compute, timeout):
        """This rank's status and outputs. It is not told if another rank fails, and times out."""
        deadline = time.monotonic() + timeout
        try:
            for connection in self.peers.values():
                connection.settimeout(timeout)
            if self.rank:
                self.peers[0].sendall(pickle.dumps(inputs))
                answer = receive(self.peers[0])
            else:
                peers = [self.peers[rank] for rank in sorted(self.peers)]
                answer, *others = compute([inputs, *map(receive, peers)])
                for connection, theirs in zip(peers, others, strict=True):
                    connection.sendall(pickle.dumps(theirs))
        except (OSError, EOFError):
            answer = ("hang", {})
        if answer[0] != "hang":
            return answer
        time.sleep(max(0, deadline - time.monotonic()))
        return "NRT_TIMEOUT", {}
