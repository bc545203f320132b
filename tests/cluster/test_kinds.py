import pytest

from provisioner.cluster.node_kinds import node_kinds


def kinds(*rows, partitions=()):
    return {kind.name: kind for kind in node_kinds("\n".join(rows), partitions)}


def test_a_type_is_one_kind_across_partitions_counts_and_racks():
    found = kinds(
        "n1|gpu|up|idle|gpu:a100:4(S:0,1),shard:a100:16|ib,rack1,n1",
        "n2|lab|up|mixed|gpu:a100:8(S:0-1)|ib,rack2,n2",
        "c1|cpu|up|idle|(null)|(null)",
        "c2|cpu|up|idle|gpu:0,gpumem:4|(null)",
    )
    assert list(found) == ["a100"]
    assert (found["a100"].gres, found["a100"].partitions) == ("gpu:a100:1", ("gpu", "lab"))
    assert (found["a100"].nodes, found["a100"].others) == (("n1", "n2"), ())


def test_features_split_a_type_and_each_job_avoids_the_other_nodes():
    found = kinds(
        "n1|gpu|up|idle|gpu:a100:4|ib,el8", "n2|gpu|up|idle|gpu:a100:4|el9,ib", "n3|gpu|up|idle|gpu:t4:1|ib"
    )
    assert {name: kind.others for name, kind in found.items()} == {
        "a100-el8": ("n2",),
        "a100-el9": ("n1",),
        "t4": (),
    }


def test_gpus_without_a_type_are_told_apart_by_partition_and_count():
    found = kinds(
        "n1|new|up|idle|gpu:4|(null)", "n2|old|up|idle|gpu:4(S:0)|(null)", "n3|old|up|idle|gpu|(null)"
    )
    assert list(found) == ["new", "old-n2", "old-n3"]
    assert (found["old-n2"].gres, found["old-n2"].others) == ("gpu:1", ("n3",))


def test_a_node_with_two_types_is_in_two_kinds():
    found = kinds("n1|gpu|up|idle|gpu:nvidia_a100_3g.20gb:2(S:0),gpu:2080:no_consume:1|(null)")
    assert [kind.gres for kind in found.values()] == ["gpu:2080:1", "gpu:nvidia_a100_3g.20gb:1"]


@pytest.mark.parametrize(
    ("status", "usable"),
    [
        ("up|allocated", True),
        ("up|idle~", True),
        ("up|idle*", False),
        ("up|draining", False),
        ("down|idle", False),
    ],
)
def test_only_working_nodes_get_a_job(status, usable):
    assert bool(kinds(f"n1|gpu|{status}|gpu:t4:1|(null)")["t4"].partitions) == usable


def test_partitions_narrow_the_kinds():
    rows = ("n1|a|up|idle|gpu:t4:1|(null)", "n2|b|up|idle|gpu:l4:1|(null)", "CLUSTER: other")
    assert list(kinds(*rows, partitions=["b"])) == ["l4"]
