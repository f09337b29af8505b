# frozen_string_literal: true

require_relative "columns"

module Unstale
  module Postgres
    # What the hooks on the driver cannot tell: why Active Record sends a statement, and what it sends elsewhere.
    module ActiveRecord
      # Solid Cable polls, and Solid Cache expires entries, in threads of their own.
      SOLID = /\A(?:SELECT [^()]*|SELECT \w+\([^()]*\) |DELETE )FROM "solid_(?:cable|cache|queue)_\w+"/

      def self.install
        ActiveSupport::Notifications.subscribe("sql.active_record", Subscriber.new)
        ActiveSupport.on_load(:active_record) do
          Railtie.install("rails") do
            ::ActiveRecord::ConnectionAdapters::ConnectionPool.prepend(Pool)
            Columns.install
          end
        end
      end

      # Whether the statement is no part of any page. Active Record asks for a table's columns and types once
      # in a process's life, inside whichever render comes first.
      def self.housekeeping?(statement)
        Subscriber.names.last == "SCHEMA" || (!Renders.current && SOLID.match?(statement&.sql))
      end

      # Hears of the start and the end of each statement.
      class Subscriber
        # The names of the statements under way in this fiber. They nest, since connecting runs statements of its own.
        def self.names
          Thread.current[:unstale_statements] || Renders::NONE
        end

        def start(_event, _id, payload)
          Thread.current[:unstale_statements] = [*Subscriber.names, payload[:name]]
          renders = Renders.charged
          Renders.guarded { note(renders, payload) } unless renders.empty? || payload[:name] == "SCHEMA"
        end

        def finish(*)
          Thread.current[:unstale_statements] = Subscriber.names[...-1]
        end

        private

        def note(renders, payload)
          renders.each { |render| render.columns.asked(payload[:sql], payload[:name], payload[:cached]) }
          adapter = payload[:connection].adapter_name
          return if adapter.match?(/postg/i) || ActiveRecord.housekeeping?(Statement.for(payload[:sql]))

          renders.each { |render| render.refuse("other-database", "it read #{adapter}") }
        end
      end

      # For the pool of connections.
      module Pool
        def checkout(...) = Renders.noting_failure("no connection to the database was free") { super(...) }
      end
    end
  end
end
