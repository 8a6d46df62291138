-- The call that is being served, and the partition that it is for. state/redis/scripts.py lays out ARGV.
local call = { prefix = ARGV[1], rq_prefix = ARGV[2], namespace = ARGV[3], write_key = ARGV[5], held_keys = ARGV[6] }

-- A single server has one partition, and no layout. A cluster's layout starts with the number of its partitions.
call.partition, call.partitions, call.layout = 0, 1, false
if ARGV[4] ~= '' then
  local partition, layout, count = string.match(ARGV[4], '^(%d+)/((%d+).*)$')
  call.partition, call.partitions, call.layout = partition + 0, count + 0, layout
end

-- Where the call's named arguments are in ARGV. Its payloads follow them.
call.offset = 7
-- How far earlier sends of this call came. See `again`.
---@type table<string, any>
call.bookmark = {}
-- One table for each loaded run, so that no part of a script can save a stale copy.
---@type table<string, Run>
call.runs = {}
-- Whether the script serves several calls, and what then writes the indexes that they have changed.
call.is_grouped, call.flush = false, nil
-- The line of the bundle at which each source file starts.
call.sources = ''

---@param place Payload?
---@return string
function call.payload(place) return place and ARGV[call.offset + place] end

-- Stop here, and have the caller send this call again with its bookmark. Writes so far are kept.
function call.again() error('PERDURE_AGAIN ' .. cjson.encode(call.bookmark), 0) end

-- Stop here, and have the caller send this call again after a pause, since another partition has yet to answer.
function call.later() error('PERDURE_LATER', 0) end

return call
