-- A signal is a name's hash followed by a payload. It lies in the list of a run, or of a session with no active
-- run, until a wait takes it. A listener is a name's hash followed by run:operation.
--include places
--include memos
local NAME_BYTES = 32

local function receive(run, operation, memo, signal)
  memo.entry = record(run, {type = 'received', step = operation}, store(run.session, string.sub(signal, NAME_BYTES + 1)))
  save_memo(run.id, operation, memo)
end
