# frozen_string_literal: true

module Unstale
  # A recorded response's body: the site's parts as they come, a report before any that needs one, and then the log.
  class Body
    # Rails 6.1 writes a stream's chunks itself, and the log must come before the last of them.
    class Unchunked
      def initialize(body)
        @body = body
      end

      def each
        held = "".b
        @body.each do |part|
          held << part.b
          while (head = held[/\A\h+\r\n/n])
            size = head.hex
            break if held.bytesize < head.bytesize + size + 2

            yield held.byteslice(head.bytesize, size)
            held = held.byteslice((head.bytesize + size + 2)..)
          end
        end
      end
    end

    # `reported` is what the head said of the lookups, or nil if the proxy takes no reports.
    def initialize(render, nonce, parts, original, reported)
      @render = render
      @marker = "\0#{nonce}"
      @parts = parts
      @original = original
      @reported = reported
    end

    def each
      Renders.as(@render) do
        @parts.each do |part|
          report = new_report
          Renders.aside do
            yield report if report
            yield part unless part.empty?
          end
        end
      end
      log = Renders.aside { Renders.guarded { @render.encode(!@reported.nil?) } }
      yield "#{@marker}#{log}" # without its log, the page is not stored
    ensure
      Renders.finish(@render)
    end

    def close
      Renders.finish(@render)
      Renders.as(Renders::OTHER) { @original.close } if @original.respond_to?(:close)
    end

    private

    def new_report
      return unless @reported

      latest = @render.report
      return if latest == @reported

      @reported = latest
      "#{@marker}+#{JSON.generate(latest)}\n"
    end
  end
end
