# frozen_string_literal: true

require "set"

module Unstale
  module Postgres
    # Active Record selects every column of a row. This finds those that one render never used, so that a change
    # to only those drops no page.
    #
    # A record decodes each value when it is first asked for, and keeps it. So at the render's end, its records show
    # what was used. A statement whose rows may have gone anywhere else keeps all its columns.
    class Columns
      MAX_RECORDS = 5000 # more are not watched, since watching keeps them from being freed
      LOADS_RECORDS = /(?<!Eager) Load\z/ # Active Record's name for a statement whose rows each become one record
      ONLY_STAR = /\ASELECT ((?:"[^"]+"\.){1,2})\* (?=FROM )/

      # One call that loads records. `statements` has the SQL and the name of each that it asked for itself.
      Load = Struct.new(:statements, :records)
      # All runs of one text in the render. `records` are their sets of attributes.
      Use = Struct.new(:queries, :fields, :rows, :records, :always_used, :is_whole)

      class << self
        def install
          ::ActiveRecord::Relation.prepend(Relation)
          ::ActiveRecord::Base.singleton_class.prepend(Model)
          ActiveModel::AttributeSet::Builder.prepend(Builder)
          ActiveModel::LazyAttributeSet.prepend(Copies)
          @fits = sees_a_read?
        end

        def load = Thread.current[:unstale_load]

        def loading(model, &)
          render = Renders.current
          @fits && render && !render.off?("rails-columns") ? render.columns.loading(model, &) : yield
        end

        def names_read(record)
          record.instance_variable_get(:@casted_values).keys + record.instance_variable_get(:@attributes).keys
        end

        private

        def sees_a_read?
          types = Hash.new(ActiveModel::Type::Value.new)
          record = ActiveModel::AttributeSet::Builder.new(types).build_from_database({ "a" => 1, "b" => 2, "c" => 3 })
          record.fetch_value("a")
          record["b"].value_before_type_cast
          names_read(record).sort == %w[a b]
        end
      end

      def initialize
        @uses = Hash.new { |uses, sql| uses[sql] = Use.new([], nil, 0, [], [], false) }
        @records = 0
        @is_lost = false
      end

      def loading(model)
        outer = Columns.load
        Thread.current[:unstale_load] = load = Load.new([], [])
        yield
      ensure
        Thread.current[:unstale_load] = outer
        Renders.guarded { settle(load, model) }
      end

      # Active Record is about to send a statement, or to take its rows from the query cache.
      def asked(sql, name, is_cached)
        # Query log tags change a text after the cache has seen it. We then cannot tell whose rows these are.
        @is_lost = true if is_cached && !@uses.key?(sql)
        Columns.load ? Columns.load.statements << [sql, name] : @uses[sql].is_whole = true
      end

      # The driver has its result.
      def received(query, result)
        use = @uses[query[:sql]]
        use.queries << query
        use.fields ||= result.fields
        use.rows += result.ntuples
        use.is_whole = true unless Columns.load&.statements&.last&.first == query[:sql]
      end

      def mark_unused
        return if @is_lost

        @uses.each do |sql, use|
          next if use.is_whole || use.queries.empty? || use.records.size < use.rows

          read = use.records.flat_map { |record| Columns.names_read(record) }.to_set.merge(use.always_used)
          unused = use.fields.each_index.reject { |position| read.include?(use.fields[position].to_s) }
          next if unused.empty?

          spelled_out = spell_out(sql, use.fields)
          use.queries.each { |query| query.update(sql: spelled_out, unused:) }
        end
      end

      private

      # To the worker a star means every column, even those that are added later. So the log names them instead.
      def spell_out(sql, fields)
        sql.sub(ONLY_STAR) do
          table = Regexp.last_match(1)
          "SELECT #{fields.map { |name| table + PG::Connection.quote_ident(name.to_s) }.join(", ")} "
        end
      end

      def settle(load, model)
        @records += load.records.size
        (sql, name), other = load.statements
        if sql && !other && LOADS_RECORDS.match?(name) && @records <= MAX_RECORDS && plain?(model)
          @uses[sql].records.concat(load.records)
          @uses[sql].always_used |= [model.inheritance_column] # it is read from the row itself
        else
          load.statements.each { |text, _| @uses[text].is_whole = true }
        end
      end

      # A model that overrides one of these is handed the whole row.
      def plain?(model)
        %i[instantiate instantiate_instance_of discriminate_class_for_record].all? do |name|
          model.method(name).owner.name&.start_with?("ActiveRecord::")
        end
      end

      # For relations.
      module Relation
        private

        def exec_queries(...) = Columns.loading(klass) { super(...) }
      end

      # For models' classes.
      module Model
        def find_by_sql(...) = Columns.loading(self) { super(...) }
      end

      # For what makes a record's set of attributes from a row.
      module Builder
        def build_from_database(...)
          record = super
          records = Columns.load&.records
          records << record if records && records.size <= MAX_RECORDS
          record
        end
      end

      # For sets of attributes. We cannot see what is read of a copy, so making one counts as reading all the columns.
      module Copies
        def initialize_copy(original)
          original.keys unless Renders.charged.empty?
          super
        end
      end
    end
  end
end
