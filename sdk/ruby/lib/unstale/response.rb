# frozen_string_literal: true

require_relative "body"

module Unstale
  # The site's response to a recorded request, with the changes that the protocol makes to its head.
  class Response
    DEFAULT_CACHE_CONTROL = "max-age=0, private, must-revalidate"
    # Some caches rank these above Cache-Control.
    LIFETIME_HEADER = /-cache-control\z|\A(surrogate|edge)-control\z|\A(x-accel-)?expires\z/i

    def self.acknowledgement(fields) = JSON.generate({ **fields, release: Release.current }.compact, ascii_only: true)

    def initialize(render, asked, env, response)
      @render = render
      @asked = asked
      @env = env
      @status, @headers, @body = response
    end

    def to_rack
      changed = Renders.guarded { with_log } if takes_log?
      return changed if changed

      Renders.finish(@render)
      [@status, @headers, @body]
    end

    private

    def takes_log?
      return false if @status.to_i < 200 || [204, 304].include?(@status.to_i)

      @body.respond_to?(:each) && !header("rack.hijack") && !header("content-type")&.start_with?("text/event-stream")
    end

    def with_log
      @render.doubt("file", "send_file") if @body.respond_to?(:to_path)
      is_chunked = header("transfer-encoding") == "chunked"
      parts = whole_body unless is_chunked
      report = @render.report if @asked.reports
      headers = changed_headers(parts&.sum(&:bytesize) || header("content-length")&.to_i, report)
      parts ||= is_chunked ? Body::Unchunked.new(@body) : @body
      [@status, headers, Body.new(@render, @asked.nonce, parts, @body, report)]
    end

    def changed_headers(length, lookups)
      said = {
        nonce: @asked.nonce, length:, lookups:, encoding: header("content-encoding"), unfit: Renders.unfit,
        default_cache_control:, fill_cookies: @render.needs&.cookies_that_a_fill_sets
      }
      ours = { "content-length" => nil, "transfer-encoding" => nil }
      if @asked.call # no cache may give the log to a stranger
        said[:cache_control] = header("cache-control")
        ours["cache-control"] = "no-store"
        @headers.each_key { |name| ours[name.downcase] = nil if LIFETIME_HEADER.match?(name) }
      end
      ours["unstale-agent"] = Response.acknowledgement(said)
      @headers.reject { |name, _| ours.key?(name.downcase) }.merge(ours.compact)
    end

    # Rack::ETag has collected the parts of any body that is not a stream.
    def whole_body
      parts = @body.to_ary if (@body.is_a?(Array) || header("etag")) && @body.respond_to?(:to_ary)
      parts if parts.is_a?(Array)
    end

    # The Cache-Control, if it is Rails's default and not the site's choice: DEFAULT_CACHE_CONTROL for a page, or
    # "no-cache" for a 404 or a 301.
    def default_cache_control
      said = header("cache-control")
      return said if said == DEFAULT_CACHE_CONTROL

      said if said == "no-cache" && @status != 200 && @env["action_controller.instance"]&.response&.cache_control.blank?
    end

    def header(name)
      @by_name ||= @headers.to_h.transform_keys(&:downcase)
      Array(@by_name[name]).join(", ") if @by_name.key?(name)
    end
  end
end
