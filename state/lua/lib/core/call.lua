-- The call that is being served, and the partition that it is for. state/redis/scripts.py lays out ARGV.
local call = { prefix = ARGV[1], rq_prefix = ARGV[2], namespace = ARGV[3], write_key = ARGV[4], held_keys = ARGV[5] }

-- Where the call's named arguments are in ARGV. Its payloads follow them.
call.offset = 6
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

return call
