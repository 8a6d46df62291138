-- The start of every script: check the namespace, and serve one call or several. Each call is its named arguments, as
-- JSON, and then its payloads. A call that fails spares the others.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local errors = require('lib.core.errors')
local keys = require('declared.keys')
local meta = require('lib.core.meta')

local dispatch = {}

-- A list of keys' ids is one text, with commas between them. An empty namespace takes its first writer's key.
local function refusal(writes, any_format)
  if meta.format and meta.format ~= keys.FORMAT and not any_format then return 'PERDURE_FORMAT ' .. meta.format end
  for id in string.gmatch(meta.read_keys or '', '%w+') do
    if not string.find(call.held_keys, id, 1, true) then return 'PERDURE_KEY_MISSING ' .. id end
  end
  if writes and meta.format and not string.find(meta.write_keys or 'none', call.write_key, 1, true) then
    return 'PERDURE_KEY_REFUSED ' .. call.write_key .. ' ' .. (meta.write_keys or 'none')
  end
end

-- A partition of a cluster is used only once it has its namespace's settings. See state/redis/opening.py.
local function check_layout()
  if meta.layout then error('PERDURE_LAYOUT ' .. meta.layout, 0) end
  if not call.bookmark.may_be_empty then error('PERDURE_UNOPENED', 0) end
end

function dispatch.serve(script, writes, sources)
  local answers, args = {}, cjson.decode(ARGV[call.offset])
  local refused = refusal(writes and not args.any_key, args.any_format)
  if refused then return { err = refused } end
  call.sources, call.is_grouped = sources, call.offset + args.payloads < #ARGV
  local function serve()
    if meta.layout ~= call.layout and not args.any_layout then check_layout() end
    if not budget.has_room() then call.again() end
    return script(args)
  end
  while true do
    call.runs, call.bookmark = {}, args.bookmark or {}
    local served, answer = xpcall(serve, errors.describe)
    answers[#answers + 1] = served and (answer or false) or not served and { err = answer }
    call.offset = call.offset + args.payloads + 1
    if call.offset > #ARGV then break end
    args = cjson.decode(ARGV[call.offset])
  end
  local problem = call.flush and errors.catch(call.flush)
  if problem then return { err = problem } end
  return call.is_grouped and answers or answers[1]
end

return dispatch
