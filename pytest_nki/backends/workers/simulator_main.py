"""The worker that runs kernels on AWS's simulator."""

from pytest_nki.backends.workers import sdk_calls
from pytest_nki.backends.workers.received_call import received_call
from pytest_nki.backends.workers.serving import serve
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.errors import setup_error
from pytest_nki.core.ranks import call_of_rank


def _simulate(request: Message) -> Message:
    variables = sdk_calls.neuron_variables()
    api = sdk_calls.import_api(legacy=request.data["legacy"])
    with received_call(request) as call:
        sdk_calls.restore_variables(variables)
        calls = [call_of_rank(call.kernel, call.kwargs, rank) for rank in range(call.kernel.ranks)]
        plain = [sdk_calls.without_partials(call.kernel, *each) for each in calls]
        kernel, args, kwargs = sdk_calls.without_partials(call.kernel, call.args, call.kwargs)
        decorated = sdk_calls.as_the_user_made_it(kernel, api.jit)
        jitted = sdk_calls.on_grid(decorated, kernel, request.data["lnc"])
        if kernel.ranks and not hasattr(api, "multi_rank_simulate"):
            raise setup_error(
                "backend-unavailable",
                "the installed nki simulates one rank: nki.multi_rank_simulate came with SDK 2.34",
                "update the SDK, or use --nki-backend=emulator",
            )
        if kernel.ranks:
            inputs = [each[1:] for each in plain]
            outputs = api.multi_rank_simulate(jitted, world_size=len(plain), per_rank_inputs=inputs)
        elif kernel.legacy:
            outputs = api.simulate_kernel(jitted, *args, **kwargs)
        elif hasattr(api, "simulate"):
            outputs = api.simulate(jitted)(*args, **kwargs)
        else:
            raise setup_error(
                "backend-unavailable",
                "the installed nki has no simulator: nki.simulate came with SDK 2.29",
                "update the SDK, or use --nki-backend=emulator",
            )
        return call.reply(outputs, update_arguments=request.data["executes"])


def main(channel: int) -> None:
    serve(channel, _simulate)
