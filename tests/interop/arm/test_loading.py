"""The preload library's `dlopen`, which has instructions of its own for each architecture."""

from harness.files import TARGET_DIRECTORY
from harness.process import check_output
from verbs.test_loading import LOADER


def test_dlopen_swaps_our_library_in_and_keeps_its_caller_on_arm(target, tmp_path):
    target.cargo("build", "--package=rxe-preload")
    preload = TARGET_DIRECTORY / "arm" / target.triple / "debug/librxe_preload.so"
    verbs, plug_in, loader = (tmp_path / name for name in ("verbs.so", "plug-in.so", "loader"))
    library = (target.compiler, "-shared", "-fPIC", "-xc", "-", "-o")
    listing = "void ibv_get_device_list(int *count) { *count = 5; }"
    check_output(*library, verbs, "-Wl,-soname,libibverbs.so.1", stdin=listing)
    check_output(*library, plug_in)
    check_output(target.compiler, LOADER, "-Wl,--enable-new-dtags,-rpath,$ORIGIN", "-o", loader)

    emulator = (target.user_emulator, "-L", f"/usr/{target.gnu_triple}")
    command = ("-E", f"LD_PRELOAD={verbs}:{preload}", loader, "/lib/libibverbs.so.1", plug_in.name)
    assert check_output(*emulator, *command).split() == ["5", "-1"]
