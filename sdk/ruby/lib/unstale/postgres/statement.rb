# frozen_string_literal: true

module Unstale
  module Postgres
    # The little that the agent has to know of a statement's text and values. The proxy reads the SQL.
    class Statement
      START = %r{(?:\A|[;()\n]|\*/)\s{0,200}}
      SELECT = /\bselect\b|#{START}table\b/i
      WRITE = /#{START}(?:insert|update|delete|merge|truncate)\b/i
      PREPARES_TRANSACTION = %r{(?:\A(?:\s*--.*\n)*|;|\*/)\s{0,200}(?:set|begin|start|lock)\b}i
      ONLY_SELECT = /\A[\s(]*(?:select|with)\b[^;]*;?\s{0,200}\z/i
      ARRAY_PARAMETER = /\b(?:any|all) ?\( ?\$(\d+)(?:::[\w ]+\[\])? ?\)/i
      SIMPLE_ARRAY = /\A\{(?:"[^"\\]*"|[\w.-]+)(?:,(?:"[^"\\]*"|[\w.-]+))*\}\z/
      TIME = /\A\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d(?::\d\d)?)?\z/
      MAX_VALUE_BYTES = 20_000
      MAX_REMEMBERED = 500
      MAX_REMEMBERED_BYTES = 5000

      attr_reader :sql

      @remembered = {}

      # Reuses the Statement of a text. Most renders send the same few, and examining one costs more than recording it.
      def self.for(sql)
        return new(sql) if sql.bytesize > MAX_REMEMBERED_BYTES

        @remembered = {} if @remembered.size >= MAX_REMEMBERED
        @remembered[sql] ||= new(sql)
      end

      def initialize(sql)
        @sql = -sql.to_s
      end

      def reads? = traits[:reads]
      def writes? = traits[:writes]

      # It leaves the connection's settings and its transaction as they were.
      def plain? = traits[:plain]

      # Whether it may set the isolation level, which Postgres allows only before any query, such as our probe.
      def first? = !plain? && PREPARES_TRANSACTION.match?(sql)

      # Its values as the log has them. Nil is one that is not known.
      def describe(values)
        arrays = traits[:arrays]
        values.map.with_index(1) do |value, position|
          arrays.include?(position) ? describe_array(value) : describe_value(value)
        end
      end

      private

      # Worked out when a render first needs them, and then kept with a prepared statement.
      def traits
        @traits ||= begin
          writes = WRITE.match?(sql)
          plain = !writes && ONLY_SELECT.match?(sql) && !/set_config/i.match?(sql)
          { reads: SELECT.match?(sql), writes:, plain:, arrays: sql.scan(ARRAY_PARAMETER).flatten.map(&:to_i) }
        end
      end

      def describe_value(value)
        case value
        when Integer, true, false then value
        when Float then value.to_s
        when String then describe_text(value.dup) if text?(value)
        end
      end

      def describe_text(text) = TIME.match?(text) ? { time: text } : text

      def describe_array(value)
        return unless value.is_a?(String) && text?(value) && SIMPLE_ARRAY.match?(value)

        value.scan(/"([^"]*)"|([\w.-]+)/).map do |quoted, bare|
          describe_value(quoted || bare) unless bare&.casecmp?("null")
        end
      end

      def text?(value)
        is_utf8 = value.ascii_only? || (value.encoding == Encoding::UTF_8 && value.valid_encoding?)
        is_utf8 && value.bytesize <= MAX_VALUE_BYTES
      end
    end
  end
end
