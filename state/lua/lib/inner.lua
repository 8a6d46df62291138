-- The start of every operation inside a tool. It comes with the tool's `run`, `step` and `fence`, and with its own
-- `operation` (id) and `digest` (of its kind and input).
--include memos

-- Returns the tool's step, its run, the operation's memo and whether that is new, or else nil, nil and the reply.
-- The caller saves a new memo.
local function enter()
  local step = load_step(args.run, args.step)
  if not step or step.fence ~= args.fence or step.place ~= 'running' then return nil, nil, {'wait'} end
  local run, memo = load_run(args.run), load_memo(args.run, args.operation)
  if memo and memo.digest ~= args.digest then return nil, nil, {'mismatch'} end
  if memo then return step, run, memo end
  if run.stop then return nil, nil, {'wait'} end
  -- A tool that gets further each time is not in a loop of crashes or failures.
  if not step.inner or step.failures or step.deaths or step.host_losses then
    step.inner, step.failures, step.deaths, step.host_losses = true, nil, nil, nil
    save_step(step)
  end
  return step, run, {digest = args.digest}, true
end

local function result_of(run, memo)
  local event, result = read_entry(run.session, memo.entry)
  return {'done', event or '{}', whole(run.session, result)}
end
