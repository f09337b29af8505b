# frozen_string_literal: true

require "net/http"
require_relative "../signing"

module Unstale
  module Inputs
    # The site's own APIs, which UNSTALE_FOLLOW names. Their agents' logs go into the page's.
    module Apis
      GREETING = "/.well-known/unstale-agent"
      GREET_SECONDS = 2

      # For a response whose body we have read already.
      module Replayed
        def read_body(destination = nil)
          destination << @body if destination
          yield @body if block_given?
          destination || @body
        end
      end

      class << self
        def origins
          @origins ||= ENV.fetch("UNSTALE_FOLLOW", "").split(",").map(&:strip).reject(&:empty?).filter_map do |text|
            uri = URI.parse(text)
            raise URI::InvalidURIError unless uri.is_a?(URI::HTTP) && uri.host

            origin(uri.scheme, uri.hostname, uri.port)
          rescue URI::InvalidURIError
            warn "unstale: UNSTALE_FOLLOW takes origins, such as https://api.example.com. One of its entries is none"
          end
        end

        # The origin that this Net::HTTP talks to, if it is followed.
        def followed(http)
          found = origin(http.use_ssl? ? "https" : "http", http.address, http.port) unless origins.empty?
          found if origins.include?(found)
        end

        # Yields the request that is to be sent in place of the site's, and the block for its response.
        def call(render, origin, request, sites_block)
          render.add_call(entry = { origin: })
          nonce, asking = Signing.ask(request.path, request.method)
          sites_block = Renders.bind(sites_block)
          receive = proc do |response|
            entry.merge!(take_log(response, nonce), status: response.code.to_i)
            render.doubt("framework-cache", "the API at #{origin} answered from a cache") if cached?(response)
            sites_block&.call(response)
          end
          Renders.aside { yield signed(request, asking), receive }
        end

        # Each API's answer to a greeting of our own. `query` is that of the greeting that we got.
        def greet(query)
          via = URI.decode_www_form(query).filter_map { |name, value| value if name == "via" }
          greetings = (origins - via).to_h do |origin|
            target = "#{GREETING}?#{URI.encode_www_form(via: [*via, origin])}"
            [origin, Thread.new { Renders.aside { greet_one(URI(origin), target) } }]
          end
          deadline = Unstale.now + GREET_SECONDS
          greetings.transform_values { |thread| thread.join([deadline - Unstale.now, 0].max)&.value }
        end

        private

        def origin(scheme, host, port)
          URI(scheme == "https" ? "https://x" : "http://x").tap do |uri|
            uri.hostname = host.downcase
            uri.port = port
          end.to_s
        end

        # A signed copy of the request. The site may send the original again, or to wherever a redirect leads.
        def signed(request, asking)
          copy = request.dup
          copy.instance_variable_set(:@header, request.to_hash)
          copy["unstale-agent"] = asking
          copy["accept-encoding"] = "identity"
          copy["cache-control"] = "no-store"
          copy
        end

        # Leaves the response as the API made it. Returns the release and the log, if they are for us.
        def take_log(response, nonce)
          said = acknowledgement(response) or return {}
          if said["encoding"].to_s != response["content-encoding"].to_s
            raise Net::HTTPBadResponse, "something between the site and its API changed the response"
          end

          body, marker, log = response.read_body.to_s.b.partition("\0#{said["nonce"]}")
          raise EOFError, "the API's response broke off" if marker.empty?

          response.extend(Replayed).body = body
          { "unstale-agent" => nil, "cache-control" => said["cache_control"], "content-length" => said["length"] }
            .each { |name, value| response[name] = value&.to_s }
          said["nonce"] == nonce ? { release: said["release"], log: parse(log) }.compact : {}
        end

        def greet_one(uri, target)
          nonce, asking = Signing.ask(target)
          limits = { open_timeout: GREET_SECONDS, read_timeout: GREET_SECONDS, max_retries: 0 }
          response = Net::HTTP.start(uri.hostname, uri.port, use_ssl: uri.scheme == "https", **limits) do |http|
            http.head(target, "unstale-agent" => asking)
          end
          said = acknowledgement(response)
          return said if said && said["nonce"] == nonce

          {} unless response.is_a?(Net::HTTPServerError) || response.is_a?(Net::HTTPTooManyRequests)
        rescue StandardError
          nil
        end

        def cached?(response)
          response.key?("age") || /\bhit\b/i.match?("#{response["x-cache"]} #{response["cache-status"]}")
        end

        def acknowledgement(response) = parse(response["unstale-agent"].to_s)

        def parse(text)
          found = JSON.parse(text) unless text.empty?
          found if found.is_a?(Hash)
        rescue JSON::ParserError
          nil
        end
      end
    end
  end
end
