# frozen_string_literal: true

require "net/http"
require "socket"
require_relative "apis"
require_relative "react"

module Unstale
  module Inputs
    # What a render reads from other services and processes.
    module Services
      SOCKET_READS = %i[read read_nonblock readpartial sysread gets recv recv_nonblock].freeze

      def self.install
        Net::HTTP.prepend(Http)
        [BasicSocket, OpenSSL::SSL::SSLSocket].each { |kind| kind.prepend(socket_hooks(kind)) }
        Kernel.prepend(Commands)
        Process.singleton_class.prepend(Spawn)
        IO.singleton_class.prepend(Popen)
      end

      def self.called(name) = Renders.charged.each { |render| render.doubt("service", name) }

      # Runs the call to React's renderer, which raises a doubt only if it fails. Inertia then leaves the page for the
      # browser to render, and that page must not be kept for long.
      def self.rendering_react(address, &)
        response = Renders.aside(&)
      ensure
        called(address) unless response.is_a?(Net::HTTPSuccess)
      end

      def self.ran_command
        called("a child process") unless Renders.charged.empty? || React.rendering?
      end

      # Only a render's own reads count: the server's threads read visitors' sockets all the time.
      def self.socket_hooks(kind)
        Module.new do
          SOCKET_READS.select { |name| kind.method_defined?(name) }.each do |name|
            define_method(name) do |*args, &block|
              Renders.current&.doubt("service", "a socket")
              super(*args, &block)
            end
            ruby2_keywords name
          end
        end
      end

      # For Net::HTTP, which Faraday, HTTParty and open-uri use too.
      module Http
        def request(request, body = nil, &block)
          return super if Renders.charged.empty? || !started? # it will start, and call this again

          render = Renders.current
          origin = render && Apis.followed(self)
          return Apis.call(render, origin, request, block) { |own, receive| super(own, body, &receive) } if origin
          return Services.rendering_react(address) { super(request, body, &block) } if React.rendering?

          Services.called(address)
          super
        end

        private

        def connect
          super
        rescue StandardError
          origin = Apis.followed(self)
          origin ? Renders.charged.each { |render| render.add_call({ origin: }) } : Services.called(address)
          raise
        end
      end

      # For Kernel.
      module Commands
        private

        %i[` system spawn].each do |name|
          define_method(name) do |*args|
            Services.ran_command
            super(*args)
          end
          ruby2_keywords name
        end
      end

      # For Process.
      module Spawn
        def spawn(...)
          Services.ran_command
          super
        end
      end

      # For IO.
      module Popen
        def popen(...)
          Services.ran_command
          super
        end
      end
    end
  end
end
