"""The Lua scripts by which Redis reads and writes live rates, each in one step. They only move bytes.

All take the keys `head`, `sums`, `events` and `turn`. A *frame* is four bytes of length and then so many bytes: many
values cross in one argument, since the client spends far longer on an argument than on a byte.
"""

GONE = "OUTFOLD_GONE"
OUT_OF_TURN = "OUTFOLD_OUT_OF_TURN"

_WHOLE = f"""
local head, sums, events, turn = unpack(KEYS)
if redis.call('EXISTS', head, sums, events) < 3 then return redis.error_reply('ERR {GONE}') end
"""

# ARGV begins with the writer's token and its lease in milliseconds. A draft has no token, and the lease is its own.
_IN_TURN = f"""{_WHOLE}
if ARGV[1] == '' then
  for at = 1, 3 do redis.call('PEXPIRE', KEYS[at], ARGV[2]) end
elseif redis.call('GET', turn) == ARGV[1] then
  redis.call('PEXPIRE', turn, ARGV[2])
else
  return redis.error_reply('ERR {OUT_OF_TURN}')
end
"""

CREATE = """
redis.call('HSET', KEYS[1], 'generation', ARGV[2], 'setup', ARGV[3], 'progress', ARGV[4])
redis.call('ZADD', KEYS[2], 0, '')
redis.call('HSET', KEYS[3], '', '')
for at = 1, 3 do redis.call('PEXPIRE', KEYS[at], ARGV[1]) end
"""

FIELD = _WHOLE + "return redis.call('HGET', head, ARGV[1])"

# ARGV: the generation, and for each level a frame of its key, the cut, and a frame of its probes.
READ = f"""{_WHOLE}
local found = redis.call('HMGET', head, 'generation', 'progress')
if found[1] ~= ARGV[1] then return false end
local call, unpacked, asked = redis.call, struct.unpack, ARGV[2]
local reply, at = {{string.sub(found[2], 1, 16)}}, 1
while at <= #asked do
  local level, of_row, probes
  level, of_row, probes, at = unpacked('>I4c0I7I4c0', asked, at)
  for place = 1, #probes, 14 do
    local track, width, back = unpacked('>c2I4I8', probes, place)
    local series, cut = level .. track, of_row - back
    local bound = struct.pack('>I7', cut + 1)
    local page = call('ZREVRANGEBYLEX', sums, '(' .. series .. bound, '[' .. series, 'LIMIT', '0', '1')[1]
    if page then
      local first, size = #series + 1, 7 + width
      local low, high = 0, (#page - #series) / size - 1
      if unpacked('>I7', page, first + high * size) <= cut then low = high end
      while low < high do
        local middle = math.ceil((low + high) / 2)
        if unpacked('>I7', page, first + middle * size) <= cut then low = middle else high = middle - 1 end
      end
      reply[#reply + 1] = string.sub(page, first + low * size + 7, first + low * size + size - 1)
    else
      reply[#reply + 1] = string.rep('\\0', width)
    end
  end
end
return table.concat(reply)
"""

TAKE_TURN = f"""{_WHOLE}
if not redis.call('SET', turn, ARGV[1], 'NX', 'PX', ARGV[2]) then return false end
return redis.call('HMGET', head, 'generation', 'progress')
"""

END_TURN = "if redis.call('GET', KEYS[4]) == ARGV[1] then redis.call('DEL', KEYS[4]) end"

# ARGV[3]: ids of eight bytes. The reply is a JSON list.
FIND_EVENTS = f"""{_IN_TURN}
local reply = {{}}
for at = 1, #ARGV[3], 8 do
  reply[#reply + 1] = redis.call('HGET', events, string.sub(ARGV[3], at, at + 7)) or 'null'
end
return '[' .. table.concat(reply, ',') .. ']'
"""

SCAN_EVENTS = _IN_TURN + "return redis.call('HSCAN', events, ARGV[3], 'COUNT', '1000')"

SCAN_PAGES = _IN_TURN + "return redis.call('ZRANGEBYLEX', sums, '(' .. ARGV[3], '+', 'LIMIT', '0', '1000')"

# ARGV[3]: for each series a frame of its key, and a bound. The reply has a frame of its entries from the page that
# holds the last one before the bound.
FIND_TAILS = f"""{_IN_TURN}
local asked, at, reply = ARGV[3], 1, {{}}
while at <= #asked do
  local series, bound
  series, bound, at = struct.unpack('>I4c0c7', asked, at)
  local pages = redis.call('ZREVRANGEBYLEX', sums, '(' .. series .. bound, '[' .. series, 'LIMIT', '0', '1')
  for _, page in ipairs(redis.call('ZRANGEBYLEX', sums, '[' .. series .. bound, '(' .. series .. '\\255')) do
    pages[#pages + 1] = page
  end
  for place, page in ipairs(pages) do pages[place] = string.sub(page, #series + 1) end
  local tail = table.concat(pages)
  reply[#reply + 1] = struct.pack('>I4', #tail) .. tail
end
return table.concat(reply)
"""

# ARGV[3]: the progress, if it changes. ARGV[4]: for each series, frames of its key, of the key from which its pages are
# removed, and of its new entries, and then the bytes of a page. ARGV[5]: ids, each with a frame of its event or none.
# Redis looks at its memory only at a script's first write, so that must be one that it can refuse.
WRITE = f"""
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], 'layout', '1') end
{_IN_TURN}
if ARGV[3] ~= '' then redis.call('HSET', head, 'progress', ARGV[3]) end
local at, written = 1, ARGV[4]
while at <= #written do
  local series, from, entries, page
  series, from, entries, page, at = struct.unpack('>I4c0I4c0I4c0I4', written, at)
  if from ~= '' then redis.call('ZREMRANGEBYLEX', sums, '[' .. from, '(' .. series .. '\\255') end
  for start = 1, #entries, page do
    redis.call('ZADD', sums, '0', series .. string.sub(entries, start, start + page - 1))
  end
end
at, written = 1, ARGV[5]
while at <= #written do
  local id, event
  id, event, at = struct.unpack('>c8I4c0', written, at)
  if event == '' then redis.call('HDEL', events, id) else redis.call('HSET', events, id, event) end
end
"""

MARK = _WHOLE + "redis.call('HSET', head, ARGV[1], ARGV[2])"

# KEYS go on with the draft's three. ARGV[1] is the token of the turn, or empty where there must be no whole rates yet.
ADOPT = f"""
if redis.call('EXISTS', KEYS[5], KEYS[6], KEYS[7]) < 3 then return redis.error_reply('ERR {GONE}') end
local is_whole = redis.call('EXISTS', KEYS[1], KEYS[2], KEYS[3]) == 3
if ARGV[1] ~= '' and not is_whole then return redis.error_reply('ERR {GONE}') end
if is_whole and redis.call('GET', KEYS[4]) ~= ARGV[1] then return redis.error_reply('ERR {OUT_OF_TURN}') end
redis.call('HSET', KEYS[5], 'layout', '1')
if is_whole then
  local fields = redis.call('HGETALL', KEYS[1])
  for at = 1, #fields, 2 do redis.call('HSETNX', KEYS[5], fields[at], fields[at + 1]) end
end
for at = 1, 3 do
  redis.call('UNLINK', KEYS[at])
  redis.call('RENAME', KEYS[at + 4], KEYS[at])
  redis.call('PERSIST', KEYS[at])
end
"""
