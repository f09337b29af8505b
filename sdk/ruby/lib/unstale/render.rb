# frozen_string_literal: true

require_relative "clues"
require_relative "lookups"
require_relative "postgres/columns"

module Unstale
  # What one render read. Its JSON is the log of docs/agents.md.
  class Render
    MAX_BYTES = 1_000_000
    MAX_DRAWS = 256
    QUERY_BYTES = 60 # that each takes beside its text

    attr_reader :began, :target, :lookups, :columns
    attr_accessor :needs # a Fill::Needs, once the request is inside the session middleware

    # `off` has the names of the integrations that the map turns off.
    def initialize(target, off: [], keeps_clues: false)
      @began = Unstale.now
      @target = target
      @off = off
      @clues = Clues.new if keeps_clues
      @lookups = Lookups.new(@clues)
      @columns = Postgres::Columns.new
      @queries = []
      @calls = []
      @random = []
      @bytes = 0
      @connections = {}.compare_by_identity
      @refusals = {}
      @doubts = {}
    end

    # Hides the log's values and tokens, since error reporters show all of the env, which holds this object.
    def inspect = "#<Unstale::Render>"
    def off?(integration) = @off.include?(integration)
    def reads = @queries.size + @calls.size
    def doubts?(reason) = @doubts.key?(reason)

    def next_number
      @number = (@number || 0) + 1
    end

    def refuse(reason, detail = "")
      @clues&.add(reason, printable(detail))
      @refusals[reason] ||= printable(detail)
    end

    def doubt(reason, detail = "")
      @clues&.add(reason, printable(detail))
      @doubts[reason] ||= printable(detail)
    end

    def expire_at(time)
      @expires = time if @expires.nil? || time < @expires
    end

    def add_query(query)
      @clues&.add_query(query)
      @bytes += query[:sql].bytesize + QUERY_BYTES
      @bytes <= MAX_BYTES ? @queries << query : overflow
    end

    def add_call(call) = @calls << call

    def add_random(bytes)
      @random << [bytes].pack("m0") unless @random.size >= MAX_DRAWS || off?("random")
    end

    # The block says what the connection saw. It is called once for each probe.
    def add_connection(probe)
      @connections[probe] ||= yield
    end

    # What the proxy must hear of before the next byte of the body.
    def report = { **lookups.to_h, **needs&.report.to_h }

    def encode(takes_reports)
      columns.mark_unused
      log = {
        began:, ended: Unstale.now, queries: @queries, connections: @connections.values, calls: @calls, random: @random,
        fill: needs&.to_log, refusals: @refusals, doubts: @doubts, expires: @expires, clues: @clues&.to_a, **report
      }
      # An older proxy may not know "*", but a missing list is safe with any.
      %i[headers cookies parameters].each { |kind| log.delete(kind) if log[kind]&.include?("*") } unless takes_reports
      encoded = JSON.generate(log.compact)
      return encoded if encoded.bytesize <= MAX_BYTES || (@queries.empty? && @calls.empty?)

      overflow
      encode(takes_reports)
    end

    private

    def overflow
      @queries = []
      @calls = []
      @clues = nil
      @bytes = Float::INFINITY
      refuse("untracked-sql", "more than 1 MB of statements")
    end

    def printable(detail) = detail.to_s.b[0, 200].gsub(/[^ -~]/n, "?")
  end
end
