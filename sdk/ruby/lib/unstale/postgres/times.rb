# frozen_string_literal: true

module Unstale
  module Postgres
    # The times in a result. The site may compare any of them with the present.
    module Times
      # By Postgres's numbers for them.
      KINDS = {
        plain: [1082, 1114, 1184], # date, timestamp and timestamptz
        nested: [1182, 1115, 1185, 3912, 3908, 3910, 114, 3802, 2249] # their arrays and ranges, JSON and whole rows
      }.flat_map { |kind, types| types.product([kind]) }.to_h.freeze
      TIME = /(2\d{3})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d(?:\.\d+)?))?(Z|[+-]\d\d(?::?\d\d)?)?)?/
      DAY = 86_400

      class << self
        def as_text
          @as_text ||= PG::TypeMapAllStrings.new
        end

        # The result's first time in the future, in seconds since 1970, or nil. `skew` allows for the server's clock, or
        # the result of `select now()` could seem to lie ahead.
        def first_ahead(result, skew)
          columns = result.ntuples.zero? ? [] : result.nfields.times.select { |column| KINDS[result.ftype(column)] }
          return if columns.empty?

          present = Unstale.now + skew + 0.001
          texts = candidates(result, columns, long_past(present)).uniq
          texts.flat_map { |text| moments(text) }.select { |moment| moment > present }.min
        end

        private

        # A day that has ended in every zone. As text, so that the great many times before it need not be parsed.
        def long_past(present)
          today = present.to_i / DAY
          @long_past = [today, Time.at((today - 2) * DAY).utc.strftime("%F")] unless @long_past&.first == today
          @long_past.last
        end

        def candidates(result, columns, long_past)
          sites_types = result.type_map
          result.type_map = as_text
          columns.flat_map do |column|
            texts = result.column_values(column).compact
            KINDS[result.ftype(column)] == :plain ? texts.select { |text| text > long_past } : texts
          end
        ensure
          result.type_map = sites_types
        end

        # The moments at which this value's times stop being in the future.
        def moments(text)
          text.b.scan(TIME).flat_map do |*fields, zone|
            as_utc = Time.utc(*fields.first(5).map(&:to_i)).to_f + fields.last.to_f
            starts = offsets(zone, as_utc).map { |offset| as_utc - offset }
            fields[3] ? starts : starts + starts.map { |start| start + DAY } # a day counts until its end too
          rescue ArgumentError # it only looked like a time
            []
          end
        end

        # With no zone, the site may mean UTC, the machine's zone or the application's.
        def offsets(zone, as_utc)
          return [Time.zone_offset(zone)] if zone

          moment = Time.at(as_utc)
          [0, moment.utc_offset, Time.zone&.at(moment)&.utc_offset].compact.uniq
        end
      end
    end
  end
end
