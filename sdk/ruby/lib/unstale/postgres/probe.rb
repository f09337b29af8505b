# frozen_string_literal: true

module Unstale
  module Postgres
    # Asks a connection what it sees: which database and server, under which search path, from which snapshot.
    class Probe
      # It needs no privilege and reads no table.
      SQL = <<~SQL
        select current_database()::text,
          array(select s from unnest(current_schemas(true)) s
                where s !~ '^unstale' or to_regclass(quote_ident(s) || '.canary') is null)::text,
          extract(epoch from pg_postmaster_start_time())::text,
          pg_is_in_recovery(),
          current_setting('transaction_isolation') in ('repeatable read', 'serializable'),
          txid_current_if_assigned() is not null,
          extract(epoch from statement_timestamp() - now())::float8,
          extract(epoch from clock_timestamp())::float8
      SQL
      FRESH_SECONDS = 1 # a pooler may lead the connection to another server

      attr_reader :skew

      # Nil if the connection fails. The site's own statement will then meet the same error.
      def self.ask(connection)
        asked = Unstale.now
        Renders.aside do
          connection.async_exec(SQL) { |result| new(result.map_types!(Times.as_text).values.first, asked) }
        end
      rescue PG::Error
        nil
      end

      def initialize(row, asked)
        database, search_path, started, replica, keeps_snapshot, has_written, age, clock = row
        @asked = asked
        @skew = clock.to_f - clock.to_f.clamp(asked, [Unstale.now, asked].max)
        @transaction_began = age.to_f.positive? ? asked - age.to_f : Float::INFINITY
        @view = {
          source: { database:, search_path:, started: },
          replica: replica == "t", keeps_snapshot: keeps_snapshot == "t", has_written: has_written == "t", skew:
        }
      end

      def fresh? = (Unstale.now - @asked).abs < FRESH_SECONDS
      def view_for(render) = @view.merge(head_start: [render.began - @transaction_began, 0].max)
    end
  end
end
