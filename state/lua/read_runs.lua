#!lua flags=no-writes
-- Describe runs, each as it is at one moment.
-- In:  runs; optional result (also read a finished run's marker), inputs (also read the steps' inputs)
-- Out: for each run, nothing or {record, context, error, the session's active run, steps, marker, result},
--      where a step is {record, error, output, input, live processes on its queue}
--include leases
local served = {}

local function describe_step(step, run)
  if not served[step.queue] then served[step.queue] = serving_holders(step.queue) end
  local input = args.inputs and get_payload(step, 'input')
  return {cjson.encode(step), whole(run.session, get_payload(step, 'error')),
    whole(run.session, get_payload(step, 'output')), whole(run.session, input), served[step.queue]}
end

local function describe(id)
  local fields = redis.pcall('HMGET', key.run .. id, 'state', 'context', 'error')
  local run = fields[1] and decode_record(fields[1])
  if not run then return {} end
  local steps, marker, result = {}, '', ''
  for i, step in ipairs(load_steps(run)) do steps[i] = describe_step(step, run) end
  if args.result and run.result then
    local entry = redis.call('XRANGE', key.journal .. run.session, run.result, run.result)[1]
    if entry then marker, result = entry[2][4], whole(run.session, entry[2][6]) end
  end
  return {fields[1], whole(run.session, fields[2]), whole(run.session, fields[3]),
    run.turn == 'inbox' and redis.call('GET', key.session .. run.session) or '', steps, marker, result}
end

local runs = {}
for i, id in ipairs(args.runs) do runs[i] = describe(id) end
return runs
