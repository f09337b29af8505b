# frozen_string_literal: true

require_relative "probe"
require_relative "statement"
require_relative "times"

module Unstale
  module Postgres
    # Follows one connection, and charges renders with what it reads and writes.
    class Tap
      MAX_PREPARED = 10_000 # Active Record keeps a tenth of that, and frees the others in SQL
      PINGS = ["SELECT 1", ";"].freeze # how it tests a connection, for each request

      def initialize(connection)
        @connection = connection
        @prepared = {} # by name
        @writes = [] # those of the open transaction
        @read = nil # the query whose rows are to come
        @probe = nil # the latest, unless a statement may have changed its answer since
      end

      def prepared(name, sql)
        @prepared.shift if @prepared.size >= MAX_PREPARED
        @prepared[name.to_s] = Statement.new(sql)
      end

      # Before a statement is sent. Returns whether its answer is of interest.
      def sending(text, values, is_prepared)
        renders = Renders.charged
        @read = nil
        return !renders.empty? if PINGS.include?(text)

        statement = is_prepared ? @prepared[text.to_s] : Statement.for(text.to_s) unless renders.empty?
        if renders.empty? || ActiveRecord.housekeeping?(statement) || renders.any? { |render| render.off?("pg") }
          @probe = nil
          @writes.clear # they stay uncommitted, since we may not see how their transaction ends
        elsif statement
          check(renders, statement, is_prepared && text.to_s.empty?) if statement.reads?
          record(renders, statement, values)
        else
          refuse(renders, "untracked-sql", "a statement that was prepared in SQL")
        end
        !renders.empty?
      end

      # Around a call that returns a result, or gives it to the site's block and then frees it.
      def receiving(block)
        return yield(nil).tap { |result| Renders.guarded { received(result) } } unless block

        yield(proc do |result|
          Renders.guarded { received(result) }
          block.call(result)
        end)
      rescue PG::Error
        failed
        raise
      end

      private

      # Gives the renders a probe of this connection, and sends a new one if the last is too old.
      def check(renders, statement, is_unnamed)
        return refuse(renders, "other-database", "it is another kind of server") unless postgres?
        return refuse(renders, "untracked-sql", "a read in one string with SET, BEGIN or LOCK") if statement.first?

        unless @probe&.fresh?
          # A probe would replace the unnamed statement, or take the answer of one that is under way.
          return refuse(renders, "untracked-sql", "a read on a connection that is busy") if is_unnamed || busy?

          @probe = Probe.ask(@connection) or return refuse(renders, "error", "a connection could not be checked")
        end
        renders.each { |render| render.add_connection(@probe) { @probe.view_for(render) } }
      end

      def record(renders, statement, values)
        query = { sql: statement.sql, at: Unstale.now }
        if statement.writes? # what is written may be a secret, and no tag needs it
          query[:uncommitted] = true
          @writes << query
        elsif statement.reads?
          query[:arguments] = statement.describe(values) if values.is_a?(Array)
          @read = query
        end
        @probe = nil unless statement.plain?
        renders.each { |render| render.add_query(query) }
      end

      def received(result)
        return unless result.is_a?(PG::Result)
        return failed if result.result_status == PG::PGRES_FATAL_ERROR

        settle_writes(result) unless @writes.empty?
        ahead = Times.first_ahead(result, [@probe&.skew || 0, 0].max)
        Renders.charged.each { |render| render.expire_at(ahead) } if ahead
        # With no owner, the query is in several logs, and each of those renders may use other columns.
        Renders.current&.columns&.received(@read, result) if @read
      end

      # Marks the transaction's writes as committed once it has committed. The others stay uncommitted: a write that is
      # rolled back fires no trigger, yet the page may show it.
      def settle_writes(result)
        if result.cmd_status == "ROLLBACK"
          @writes.clear
        elsif @connection.transaction_status == PG::PQTRANS_IDLE
          @writes.each { |query| query[:uncommitted] = false }.clear
        end
      end

      # Keeps the page out of the cache, since the site may put an apology in a 200.
      def failed
        @writes.clear
        @probe = nil
        refuse(Renders.charged, "error", "a statement failed")
      end

      # False for other servers that speak its protocol, where the probe would abort a transaction.
      def postgres?
        @connection.server_version >= 100_000 && !@connection.parameter_status("crdb_version")
      end

      def busy?
        in_pipeline = @connection.respond_to?(:pipeline_status) && @connection.pipeline_status.nonzero?
        in_pipeline || @connection.transaction_status == PG::PQTRANS_ACTIVE
      end

      def refuse(renders, reason, detail) = renders.each { |render| render.refuse(reason, detail) }
    end
  end
end
