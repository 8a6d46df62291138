#!lua flags=no-writes
-- Describe runs, each as it is at one moment.
-- In:  runs; optional result (also read a finished run's marker), inputs (also read the steps' inputs)
-- Out: for each run, nothing or {record, context, error, the session's active run, steps, marker, result,
--      counters, and the same for the run that it joined},
--      where a step is {record, error, output, input, live processes on its queue, what else there is to say}.
--      The steps include some of its descendants' that need a person.
--include serving
--include jobs
local DESCENDANTS_SHOWN = 20
local served = {}

local function describe_step(step, run)
  if not served[step.queue] then served[step.queue] = serving_holders(step.queue) end
  local input = args.inputs and get_payload(step, 'input')
  if args.inputs and step.wait == 'approval' then input = get_payload(step, 'given') end
  step.expired = step.wait == 'approval' and step.due and step.due <= timer_now + 1 or nil
  step.paused = is_paused(step.queue) or nil
  return {cjson.encode(step), whole(run.session, get_payload(step, 'error')),
    whole(run.session, get_payload(step, 'output')), whole(run.session, input), served[step.queue],
    whole(run.session, get_payload(step, step.wait == 'inner' and 'waits' or 'check'))}
end

local function describe(id)
  local fields = redis.pcall('HMGET', key.run .. id, 'state', 'context', 'error',
    'input_tokens', 'output_tokens', 'nano_dollars', 'requests', 'unpriced')
  local run = fields[1] and decode_record(fields[1])
  if not run then return {} end
  local steps, marker, result = {}, '', ''
  for i, step in ipairs(load_steps(run)) do steps[i] = describe_step(step, run) end
  for _, ref in ipairs(run.status and {} or redis.call('SRANDMEMBER', key.attention .. id, DESCENDANTS_SHOWN)) do
    local step = load_step(split_ref(ref))
    if step then steps[#steps + 1] = describe_step(step, load_run(step.run)) end
  end
  if args.result and run.result then
    local event, data = read_entry(run.session, run.result)
    marker, result = event or '', whole(run.session, data)
  end
  return {fields[1], whole(run.session, fields[2]), whole(run.session, fields[3]),
    run.turn == 'inbox' and redis.call('GET', key.session .. run.session) or '', steps, marker, result,
    {unpack(fields, 4)}, run.joined and describe(run.joined) or {}}
end

-- All that are needed are named at once, so that they are woken together.
local archived = {}
for _, id in ipairs(meta[7] and args.runs or {}) do
  archived[#archived + 1] = redis.call('EXISTS', key.run .. id) == 0 and archived_run(id) or nil
end
if #archived > 0 then error('PERDURE_ARCHIVED ' .. table.concat(archived, ','), 0) end

local runs = {}
for i, id in ipairs(args.runs) do runs[i] = describe(id) end
return runs
