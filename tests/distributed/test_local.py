import os

from tests.index.support import ROOT, run_python

EXAMPLE = """
import ipaddress, numpy as np, psutil
from tests.index.support import oracle, recall
from tests.manual import run_examples

np.save("more.npy", np.ones((7, 512), np.float32))
names = run_examples("docs/scaling-out.md")
children = {process.pid for process in psutil.Process().children(recursive=True)}
sockets = [socket for socket in psutil.net_connections() if socket.pid in children]
hosts = {ipaddress.ip_address(s.laddr.ip.removeprefix("::ffff:")) for s in sockets}
print("found", names["index"].ntotal, recall(names["I"], oracle(names["xb"]).search(names["xq"], 10)[1]) > 0.97)
print("loopback", {host.is_loopback for host in hosts})
"""


def test_the_manuals_example_starts_a_ray_that_listens_on_loopback_alone(ray_environment, tmp_path):
    printed = run_python(EXAMPLE, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert "found 5007 True" in printed and "loopback {True}" in printed
