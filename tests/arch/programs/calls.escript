#!/usr/bin/env escript
%%! +JPperf true
-mode(compile).

leaf(0, Sum) -> Sum;
leaf(N, Sum) -> leaf(N - 1, (Sum * 31 + N) band 16#ffffff).

%% It checks the heap by a call, and only then lowers sp, which looks like a prologue.
middle(N) -> Kept = [N], A = leaf(N, 0), {Kept, A}.

in_c(N) -> 1 + erlang:phash2(binary:copy(<<"x">>, N)).

top(0) -> ok;
top(N) -> middle(100000), in_c(300000), top(N - 1).

main(_) -> top(600), halt().
